import functools

import pytest

from flexrel_jax.config.schema import LanguageModelConfig
from flexrel_jax.evaluation.tasks.relational_retrieval import parse_judgement
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.llm.client import LanguageModel, user_message
from tests.support.chat_server import DRIP, HANG, CutShort, chat_server, text_of

pytestmark = pytest.mark.quick


def one_turn(text):
    return [user_message(text)]


def ask_all(server, texts, skips, retries=2, **options):
    llm = LanguageModel(LanguageModelConfig(server.url, "mock", timeout=0.5, retries=retries))
    requests = [(text, functools.partial(one_turn, text)) for text in texts]
    return list(llm.ask_all(requests, parse_judgement, 4, skips, **options))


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


def test_a_dripping_reply_is_given_up_at_the_time_out_and_retried():
    script = {"a": [DRIP, "7"], "b": [DRIP, DRIP]}
    skips = SkipReport()
    with chat_server(lambda request: script[text_of(request)].pop(0)) as server:
        assert ask_all(server, script, skips, retries=1) == [7, None]
    assert "time-out of 0.5 s" in skips.as_dict()["failed request"]["examples"][0]


@pytest.mark.parametrize("refused", [(), ("max_tokens",), ("max_tokens", "temperature")])
@pytest.mark.parametrize("thought", ["", "<think>It is 3, or"], ids=["hidden", "aloud"])
def test_a_reasoning_model_is_asked_in_its_own_way_and_given_room(refused, thought):
    def reply(request):
        if request.keys() & refused:
            return 400
        limit = request.get("max_tokens") or request["max_completion_tokens"]
        return CutShort(thought) if limit < 1000 else f"{thought and thought + ' 4.</think>'}7"

    with chat_server(reply) as server:
        llm = LanguageModel(LanguageModelConfig(server.url, "mock"))
        assert llm.ask(one_turn("first"), parse_judgement, 4) == 7
        server.requests.clear()
        assert llm.ask(one_turn("second"), parse_judgement, 4) == 7
    (request,) = server.requests
    assert ("temperature" in request) == ("temperature" not in refused)


@pytest.mark.parametrize(
    ("reply", "message"), [(CutShort(""), "said nothing in 4,096 tokens. Raise --max-tokens"), ("banana", "'banana'")]
)
def test_a_model_that_never_answers_is_not_sent_every_question(reply, message):
    with chat_server(lambda request: reply) as server, pytest.raises(InputError, match=message):
        ask_all(server, map(str, range(1000)), SkipReport())
    assert len({text_of(request) for request in server.requests}) < 40


def test_unusable_replies_do_not_stop_a_model_that_has_answered():
    with chat_server(lambda request: text_of(request)) as server:
        unusable = [str(number) for number in range(20, 40)]
        assert ask_all(server, ["1", *unusable, "2"], SkipReport()) == [1, *[None] * 20, 2]
        assert ask_all(server, [*unusable, "3"], SkipReport(), has_answered=True)[-1] == 3


def test_a_reply_that_is_cut_short_is_used_only_where_its_start_suffices():
    skips = SkipReport()
    with chat_server(lambda request: CutShort("1")) as server:
        assert ask_all(server, ["a"], skips) == [None]
        assert skips.counts == {"unusable reply (cut short)": 1}
        server.requests.clear()
        assert ask_all(server, ["a"], skips, start_suffices=True) == [1]
        assert len(server.requests) == 1


def test_a_reply_in_parts_gives_its_text_alone():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "3?"}]}, {"type": "text", "text": "7"}]
    with chat_server(lambda request: parts) as server:
        assert ask_all(server, ["a"], SkipReport()) == [7]
