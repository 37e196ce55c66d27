"""The one exception that commands print as a message, with no traceback."""

import difflib
import shlex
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


def unknown_name(what: str, name: str, known: Iterable[str], section: str = "") -> InputError:
    """Makes the error for a misspelt or abbreviated name, which suggests the nearest known one or else lists them all.

    `section` is shown in front of the names, and left out of the comparison, where it would make them all look alike.
    """
    choices = sorted(known)
    abbreviated = [choice for choice in choices if "_" in choice and _initials(choice) == name]
    nearest = abbreviated or difflib.get_close_matches(name, choices, n=1)
    if nearest:
        return InputError(f"Unknown {what} '{section}{name}'. Did you mean '{section}{nearest[0]}'?")
    listed = ", ".join(choices) or "(none)"
    return InputError(f"Unknown {what} '{section}{name}'. Choose from: {listed}.")


def _initials(name: str) -> str:
    return "".join(word[:1] for word in name.split("_"))


def how_to_download(dataset: str, folder: object, *parts: str) -> str:
    """Ends a message about a missing file of COCO or Visual Genome."""
    only = f" --parts {','.join(parts)}" if parts else ""
    return f"To fetch it, run: flexrel download {dataset}{only} --output {shlex.quote(str(folder))}"


def first_problem(error: "pydantic.ValidationError") -> str:
    """Describes the first thing that failed validation, such as "images[3].width: Field required"."""
    problem = error.errors()[0]
    steps = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]]
    place = "".join(steps).lstrip(".")
    return f"{place}: {problem['msg']}" if place else problem["msg"]
