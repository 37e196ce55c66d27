"""The ids of images, questions and categories. An id is text, however a file writes it."""

import numbers
import re
from typing import Annotated

import pydantic

# Longer numbers stay text: JSON's other readers would round them, and Python refuses to convert very long ones.
_PLAIN_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")


def id_text(value: object) -> str:
    """Gives the text of an id: 139, 139.0 and "139" are one id, while "04412" and "4412" are two.

    Raises:
        ValueError: If the value is neither text nor a whole number.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    raise ValueError(f"an id is a text or a whole number, not {str(value)[:40]}")


Id = Annotated[str, pydantic.BeforeValidator(id_text)]  # for the id fields of a file's schema


def json_id(text: str) -> int | str:
    """Gives an id for a results file: as a number where that loses nothing, since COCO's tools expect numbers."""
    return int(text) if _PLAIN_NUMBER.fullmatch(text) else text


def id_order(text: str) -> tuple[bool, int, str]:
    """A sort key that puts the ids that are numbers first, by value, so that 9 comes before 10."""
    try:
        return False, int(text), text
    except ValueError:
        return True, 0, text
