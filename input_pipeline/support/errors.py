"""The one exception that commands print as a message, with no traceback."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pydantic

INSPECT = "`flexrel inspect` shows what is read, with the boxes drawn."  # ends a message about a dataset


class InputError(Exception):
    """Something the user can fix. The message names the file or setting, and the cause."""


def shortened(text: str, limit: int = 300) -> str:
    """Cuts the middle from a user's text that is too long to quote in a message."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[-limit // 2 :]}"


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """Makes the error for a misspelt name, which suggests the nearest known one or else lists them all."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    if nearest:
        return InputError(f"Unknown {what} '{name}'. Did you mean '{nearest[0]}'?")
    listed = ", ".join(choices) or "(none)"
    return InputError(f"Unknown {what} '{name}'. Choose from: {listed}.")


def first_problem(error: "pydantic.ValidationError") -> str:
    """Describes the first thing that failed validation, such as "images[3].width: Field required"."""
    problem = error.errors()[0]
    steps = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]]
    place = "".join(steps).lstrip(".")
    return f"{place}: {problem['msg']}" if place else problem["msg"]
