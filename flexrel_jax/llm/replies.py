"""Finds the answer in a chat model's reply, which may think aloud and introduce itself first."""

import re

_THOUGHT_TAGS = r"(?:think|thinking|thought|reasoning|analysis)"
# A chat template may have written the opening tag, so a reply can hold the closing one alone.
_END_OF_THOUGHT = re.compile(rf"[<\[]/{_THOUGHT_TAGS}[>\]]|<\|channel\|>final<\|message\|>", re.IGNORECASE)
_START_OF_THOUGHT = re.compile(rf"[<\[]{_THOUGHT_TAGS}[>\]]|<\|channel\|>analysis", re.IGNORECASE)
_ANSWER_TAGS = re.compile(r"</?answer>|<\|\w+\|>", re.IGNORECASE)

_CODE_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*$", re.MULTILINE)
_PLEASANTRY = re.compile(r"(?:sure|certainly|of course|absolutely|no problem|okay|ok|alright)[!.,]\s", re.IGNORECASE)
_LEAD_IN = re.compile(
    r"""(?: [^:\n\d]+ :[*_ ]*\n                 # a line that ends in a colon, and holds no score
          | [*_#\s]* here\b [^:\n]* :(?!\d)     # "Here is a sentence:"
          | [^:\n{\d]* \b(?:answer|sentence|caption|logic|verdict|response)\b [^:\n{\d]* :(?!\d)
        ) [*_]*""",
    re.IGNORECASE | re.VERBOSE,
)


def without_thoughts(reply: str) -> str:
    """Gives what a reasoning model says after its thoughts. A thought that never ends leaves nothing."""
    after_thoughts = _END_OF_THOUGHT.split(reply)[-1]
    said = _START_OF_THOUGHT.split(after_thoughts)[0]
    return _ANSWER_TAGS.sub("", said).strip()


def without_preamble(reply: str) -> str:
    """Drops code fences, and openings such as "Sure! Here is the answer:", as long as something follows them."""
    text = _CODE_FENCE.sub("", reply).strip()
    while opening := _PLEASANTRY.match(text) or _LEAD_IN.match(text):
        rest = text[opening.end() :].strip()
        if not rest:
            break
        text = rest
    return text
