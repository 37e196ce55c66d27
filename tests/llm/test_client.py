import pytest

from flexrel_jax.config.schema import LanguageModelConfig
from flexrel_jax.evaluation.tasks.relational_retrieval import parse_judgement
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.llm.client import LanguageModel, user_message
from tests.support.chat_server import HANG, chat_server, text_of


def ask_all(server, texts, skips, retries=2):
    llm = LanguageModel(LanguageModelConfig(server.url, "mock", timeout=0.5, retries=retries))
    return list(
        llm.ask_all([(text, lambda text=text: [user_message(text)]) for text in texts], parse_judgement, 4, skips)
    )


def test_failures_are_retried_counted_and_never_cached(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    script = {"a": [429, 500, "7"], "b": [HANG, "2/10"], "c": [500] * 3, "d": ["banana"], "e": [None], "f": [b"<html>"]}
    with chat_server(lambda request: (script[text_of(request)] or ["5"]).pop(0)) as server:
        assert ask_all(server, script, skips := SkipReport()) == [7, 2, None, None, None, None]
        assert sorted(skips.counts.values()) == [2, 2] and "sk-secret" not in str(skips.as_dict())
        server.requests.clear()
        assert ask_all(server, script, SkipReport()) == [7, 2, 5, 5, 5, 5]
        assert sorted(map(text_of, server.requests)) == ["c", "d", "e", "f"]


@pytest.mark.parametrize(("status", "message"), [(401, "OPENAI_API_KEY"), (500, "8 requests in a row failed")])
def test_a_dead_endpoint_stops_the_work(status, message):
    with chat_server(lambda request: status) as server, pytest.raises(InputError, match=message):
        ask_all(server, map(str, range(1000)), SkipReport(), retries=0)
    assert len(server.requests) < 40
