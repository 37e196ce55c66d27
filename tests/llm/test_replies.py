import pytest

from flexrel_jax.curation.caption_replies import checked_caption
from flexrel_jax.curation.image_filter import parse_verdict
from flexrel_jax.evaluation.tasks.relational_retrieval import parse_judgement
from flexrel_jax.llm.questions import short_answer
from flexrel_jax.llm.replies import without_thoughts

pytestmark = pytest.mark.quick

CAPTION = "{Subject} hiding inside {Object}"
THOUGHT = "No, 3 of {Thing} on {Table}?\nYes, 2."
WRAPPINGS = [
    "ANSWER",
    "**ANSWER**",
    "```text\nANSWER\n```",
    "Answer: ANSWER",
    "**Answer:** ANSWER",
    "Sure! ANSWER",
    "No problem! Here's my reply: ANSWER",
    "Here is a sentence using {placeholders}:\n\nANSWER",
    "Here is a sentence using {placeholders}: ANSWER",
    "Certainly. Here is what the 2 images show:\nANSWER",
    "Based on what I can see:\n\nANSWER",
    "ANSWER\n\nNote: {Subject} is one of 2 animals.",
    f"<think>\n{THOUGHT}\n</think>\n\nANSWER",
    f"{THOUGHT}\n</think>ANSWER",
    f"[THINK]{THOUGHT}[/THINK]<answer>ANSWER</answer>",
    f"<|channel|>analysis<|message|>{THOUGHT}<|end|><|channel|>final<|message|>ANSWER<|return|>",
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_reader_finds_its_answer_however_it_is_wrapped(wrapping):
    def reply(answer):
        return without_thoughts(wrapping.replace("ANSWER", answer))

    assert checked_caption(reply(CAPTION)) == CAPTION
    assert [parse_verdict(reply(verdict)) for verdict in ("Yes", "No")] == [1, 0]
    assert short_answer(reply("Red")) == "red"
    assert parse_judgement(reply("7")) == 7


@pytest.mark.parametrize("reply", [f"<think>{THOUGHT}", f"<think>{THOUGHT}</think>", "Here is one with {Subject}:"])
@pytest.mark.parametrize("parse", [checked_caption, parse_verdict, short_answer, parse_judgement])
def test_a_thought_or_a_preamble_alone_is_no_answer(parse, reply):
    with pytest.raises(ValueError, match=r"Placeholder|neither|empty|no answer|number"):
        parse(without_thoughts(reply))


@pytest.mark.parametrize(
    "reply",
    [
        f"I will use {{Subject}} and {{Object}}.\n{CAPTION}",
        f"The images all show hiding, so with {{curly}} placeholders we get this.\n\n> {CAPTION}",
        f"A sentence with {{placeholders}}: {CAPTION}",
        f'The images share the pattern "{CAPTION}".',
        f"1. {CAPTION}\n2. {{Animal}} in a {{Box}}",
        f"- {{Subject}} = the animal\n\n**Caption:** \u201c{CAPTION}\u201d",
    ],
)
def test_talk_about_the_caption_is_not_the_caption(reply):
    assert checked_caption(reply) == CAPTION


@pytest.mark.parametrize(
    "caption", ["Before and after: {Object} restored", "{Subject}: from seed to {Plant}", 'A sign says "{Text}" twice']
)
def test_a_caption_keeps_its_own_colon_or_quotes(caption):
    assert checked_caption(caption) == caption


def test_an_answer_that_resembles_a_preamble_is_kept():
    assert [short_answer(reply) for reply in ("OK.", "The answer is 3:30", "Here")] == ["ok", "3:30", "here"]
    assert parse_verdict("No, it shows these things:\nyes signs") == 0
