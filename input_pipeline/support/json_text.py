"""Parses the JSON that users bring, and turns every way in which that can fail into a message."""

import json
import re
import sys
from collections.abc import Callable
from typing import Any

from flexrel_jax.input_pipeline.support.errors import InputError

ObjectHook = Callable[[dict[str, Any]], Any]

_ANY_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_ESCAPE = re.compile(
    r"""\\ud[89ab]..\\ud[c-f]..  # both halves of a character
    | (?P<half>\\ud[89a-f]..)
    | \\.                        # any other escape, so that an escaped backslash starts none""",
    re.IGNORECASE | re.VERBOSE,
)


class BadJson(InputError):
    """A text cannot be used as JSON."""


class HalfCharacter(BadJson):
    """A text holds one of the two escapes that make up an emoji, as where a program cut it to a length."""


def parse_json(
    content: bytes | str, place: str, object_hook: ObjectHook | None = None, allow_halves: bool = False
) -> Any:
    """Parses a whole file or one line.

    Args:
        content: The JSON.
        place: Starts a message: the file, with the line's number if `content` is one line of it.
        object_hook: As for `json.loads`.
        allow_halves: Lets lone surrogates pass. FlexRel's own files use them for file names that are not UTF-8.
    """
    try:
        text = content if isinstance(content, str) else content.decode(json.detect_encoding(content))
        value = json.loads(text, object_hook=object_hook)
    except UnicodeDecodeError as error:
        raise BadJson(f"{place}: byte {error.start} is not UTF-8. Save the file as UTF-8.") from error
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        raise BadJson(f"{place}: not valid JSON: {problem} at {_position(error.doc, error.pos)}.") from error
    except RecursionError as error:
        raise BadJson(f"{place}: its lists or objects are nested too deeply to read.") from error
    except ValueError as error:
        digits = sys.get_int_max_str_digits()
        raise BadJson(f"{place}: holds a number of over {digits:,} digits. If it is an id, quote it.") from error
    if not allow_halves:
        _refuse_half_characters(text, place)
    return value


def _refuse_half_characters(text: str, place: str) -> None:
    """Python's parser accepts a lone surrogate, which then fails wherever the text is encoded or tokenised."""
    if not _ANY_SURROGATE.search(text):
        return
    for escape in _ESCAPE.finditer(text):
        if escape["half"]:
            position = _position(text, escape.start())
            raise HalfCharacter(f"{place}: {escape['half']} at {position} is half of an emoji or a letter. Remove it.")


def _position(text: str, offset: int) -> str:
    """Says where a character is, with its line if the text has several."""
    text = text.rstrip()
    offset = min(offset, len(text))
    column = offset - text.rfind("\n", 0, offset)
    if "\n" not in text:
        return f"column {column}"
    line = 1 + text.count("\n", 0, offset)
    return f"line {line}, column {column}"
