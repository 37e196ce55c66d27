"""The one exception that commands print as a message, with no traceback."""

import difflib
from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pydantic


class InputError(Exception):
    """Something the user can fix. The message names the file or setting, and the cause."""


def unknown_name(what: str, name: str, known: Iterable[str]) -> InputError:
    """An error for a misspelt name, which suggests the nearest known one or else lists them all."""
    choices = sorted(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(choices) or '(none)'}."
    return InputError(f"Unknown {what} '{name}'. {hint}")


def first_problem(error: "pydantic.ValidationError") -> str:
    """Such as "images[3].width: Field required"."""
    first = error.errors()[0]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
    return f"{place}: {first['msg']}" if place else first["msg"]
