"""Reads the options that a config file takes after a colon, as in `--config coco_small:data_dir=/data/coco`."""

import re
import types
from collections.abc import Iterable
from typing import Any

import pydantic

from flexrel_jax.config.keys import keys_named
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name


def parse_options(text: str | None, **defaults: Any) -> types.SimpleNamespace:
    """Reads the "k=v,k=v" after the colon of `--config`.

    Each value takes the type of its default, and a name with no value is true.
    """
    options = dict(defaults)
    for option in _split_options(text, defaults):
        name, has_value, value = option.strip().partition("=")
        if name not in defaults:
            raise _unknown_option(name, value or "VALUE", defaults)
        adapter = pydantic.TypeAdapter(type(defaults[name]))
        try:
            options[name] = adapter.validate_python(value if has_value else True)
        except pydantic.ValidationError as error:
            raise InputError(f"Config option {option}: {error.errors()[0]['msg']}.") from error
    return types.SimpleNamespace(**options)


def _unknown_option(name: str, value: str, known: Iterable[str]) -> InputError:
    """Also gives the flag for each config field of that name, since options and fields are easily confused."""
    error = unknown_name("config option", name, known)
    flags = [f"--config.{key}={value}" for key in keys_named(name) if not key.startswith("data.distractors.")]
    return InputError(f"{error} To set a config field, pass {' or '.join(flags)}") if flags else error


def _split_options(text: str | None, names: Iterable[str]) -> list[str]:
    """Splits at the commas that start a new option. A path may hold other commas."""
    if not text:
        return []
    name_with_value = r"\s*[\w.]+="
    known_name_alone = rf"\s*(?:{'|'.join(names)})\s*(?:,|$)"
    return re.split(rf",(?={name_with_value}|{known_name_alone})", text)
