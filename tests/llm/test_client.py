import functools

import pytest

from flexrel_jax.config.schema import LanguageModelConfig
from flexrel_jax.evaluation.tasks.relational_retrieval import parse_judgement
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.llm.client import LanguageModel, user_message
from tests.support.chat_server import HANG, chat_server, text_of

pytestmark = pytest.mark.quick


def one_turn(text):
    return [user_message(text)]


def ask_all(server, texts, skips, retries=2):
    llm = LanguageModel(LanguageModelConfig(server.url, "mock", timeout=0.5, retries=retries))
    requests = [(text, functools.partial(one_turn, text)) for text in texts]
    return list(llm.ask_all(requests, parse_judgement, 4, skips))


def test_failures_are_retried_counted_and_never_cached(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    script = {"a": [429, 500, "7"], "b": [HANG, "2/10"], "c": [500] * 3, "d": ["banana"], "e": [None], "f": [b"<html>"]}

    def reply(request):
        replies_left = script[text_of(request)]
        return replies_left.pop(0) if replies_left else "5"

    skips = SkipReport()
    with chat_server(reply) as server:
        assert ask_all(server, script, skips) == [7, 2, None, None, None, None]
        assert sorted(skips.counts.values()) == [2, 2]
        assert "sk-secret" not in str(skips.as_dict())
        server.requests.clear()
        assert ask_all(server, script, SkipReport()) == [7, 2, 5, 5, 5, 5]
        assert sorted(map(text_of, server.requests)) == ["c", "d", "e", "f"]


@pytest.mark.parametrize(("status", "message"), [(401, "OPENAI_API_KEY"), (500, "8 requests in a row failed")])
def test_a_dead_endpoint_stops_the_work(status, message):
    with chat_server(lambda request: status) as server, pytest.raises(InputError, match=message):
        ask_all(server, map(str, range(1000)), SkipReport(), retries=0)
    assert len(server.requests) < 40
