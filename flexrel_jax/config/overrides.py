"""Applies `--config.KEY=VALUE` flags to a config file's values."""

import ast
import contextlib
import json
import typing
from typing import Any

from ml_collections import ConfigDict

from flexrel_jax.config.keys import field_type
from flexrel_jax.input_pipeline.support.errors import InputError


def apply_override(values: ConfigDict, key: str, value: Any) -> None:
    """Sets the field at a dotted key, and adds the sections on the way that the file does not have."""
    expected_type = field_type(key)
    if isinstance(value, str):
        value = _parse_text(value, expected_type)

    *section_names, field_name = key.split(".")
    section = values
    for name in section_names:
        if name not in section:
            section[name] = ConfigDict()
        section = section[name]
        if not isinstance(section, ConfigDict):
            raise InputError(f"Cannot set '{key}': '{name}' is {section!r}, which has no fields.")
    try:
        with section.ignore_type():
            section[field_name] = value
    except (TypeError, ValueError, KeyError) as error:  # ConfigDict refuses some keys, such as one with a dot
        raise InputError(f"Cannot set '{key}' to {value!r}: {error}") from error


def _parse_text(text: str, expected_type: Any) -> Any:
    """Reads a flag's value. What is not a literal stays text, for the schema to convert or refuse."""
    if expected_type is str:
        return text
    if expected_type in (Any, dict[str, Any]):
        # No schema converts an option, and the text "false" would count as true.
        with contextlib.suppress(json.JSONDecodeError):
            return json.loads(text)
    value = text
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        value = ast.literal_eval(text)
    if typing.get_origin(expected_type) is tuple:
        return _as_sequence(value)
    return value


def _as_sequence(value: Any) -> Any:
    """Lets a tuple be typed without quotes or brackets, as `a,b` or as `4`."""
    if isinstance(value, str):
        items = [item.strip() for item in value.strip("[]()").split(",")]
        return [item for item in items if item]
    if isinstance(value, int | float):
        return [value]
    return value
