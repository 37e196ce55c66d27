"""Takes the anonymous caption out of a model's reply, and checks that it is fit to be a label."""

import re

from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.sources.relsim import without_quotes
from flexrel_jax.llm.replies import without_preamble

_PLACEHOLDER = re.compile(r"\{[^{}]*\w[^{}]*\}")
_LIST_MARK = re.compile(r"^(?:[-*\u2022>#]+|\d+[.)])\s+")
_QUOTED_SENTENCE = re.compile(r'["\u201c]([^"\u201c\u201d]*\{[^"\u201c\u201d]*)["\u201d]')
_ABOUT_PLACEHOLDERS = re.compile(r"^.*\b(?:placeholders?|braces)\b[^:]*:", re.IGNORECASE)
_TALK = re.compile(
    r"""^(?:I|here\ is|here.s|here\ are|below\ is|let\ me|let.s|note|where)\b   # the model speaks of its reply
    | \b(?:placeholders?|curly\ braces)\b
    | ^\{[^{}]*\}\s*(?:=|stands\ for|refers\ to)                             # it explains a placeholder
    | :$                                                                        # it introduces the next line""",
    re.IGNORECASE | re.VERBOSE,
)


def checked_caption(reply: str) -> str:
    """Gives the first line with a placeholder that is not talk about the task. Raises ValueError for a bad one."""
    sentences = (_bare_sentence(line) for line in without_preamble(reply).splitlines())
    caption = next((sentence for sentence in sentences if "{" in sentence and not _TALK.search(sentence)), "")
    rest = _PLACEHOLDER.sub("", caption)
    if rest == caption:
        raise ValueError("no {Placeholder}")
    if "{" in rest or "}" in rest:
        raise ValueError("unbalanced or empty braces")
    if not re.search(r"\w\w", rest):
        raise ValueError("nothing but placeholders")
    if len(caption.split()) > vocabulary.MAX_WORDS:
        raise ValueError(f"over {vocabulary.MAX_WORDS} words")
    return caption


def _bare_sentence(line: str) -> str:
    """Takes the Markdown, an introduction and the quotes from around a line's sentence."""
    text = _LIST_MARK.sub("", line.strip())
    text = re.sub(r"[*`]", "", text)
    text = _ABOUT_PLACEHOLDERS.sub("", without_preamble(text))
    quoted = _QUOTED_SENTENCE.search(text)
    if quoted and quoted[1].count("{") == text.count("{") and len(quoted[1].split()) > 2:
        return quoted[1].strip()  # as in: The logic is "{Subject} inside {Object}".
    return without_quotes(text)
