"""Checks a config's values against the schema, and converts the checked config to and from its stored form."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import pydantic

from flexrel_jax.config.keys import field_type, flatten_keys
from flexrel_jax.config.schema import Config
from flexrel_jax.input_pipeline.support.errors import InputError


def parse_config(values: Mapping[str, Any], origin: str) -> Config:
    """Builds a `Config` from nested dicts. Fields that they lack take their defaults.

    Args:
        values: A config file's values, or a stored config.
        origin: The file that they come from, for messages.
    """
    for key in flatten_keys(values):
        field_type(key)  # raises for an unknown key, which pydantic would ignore
    try:
        config = pydantic.TypeAdapter(Config).validate_python(values)
    except pydantic.ValidationError as error:
        raise InputError(f"{origin}: {_first_problem(error)}") from error
    for key, options in _options_by_key(config).items():
        _check_storable(options, f"{origin}: {key}")
    return config


def as_stored(config: Config) -> dict[str, Any]:
    """Returns the config as it reads back from JSON, with lists in place of tuples."""
    return json.loads(json.dumps(dataclasses.asdict(config)))


def _first_problem(error: pydantic.ValidationError) -> str:
    """Words the first problem as a sentence, such as "batch_size=0: Input should be greater than 0."."""
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ")
    if not reason.endswith("?"):
        reason += "."
    key = ".".join(map(str, problem["loc"]))
    if not key:
        return reason
    if isinstance(problem["input"], Mapping):  # a whole section, which is too long to repeat
        return f"{key}: {reason}"
    return f"{key}={problem['input']!r}: {reason}"


def _options_by_key(config: Config) -> dict[str, dict[str, Any]]:
    """Finds the `options` dicts, which are the only values that the schema puts no type on."""
    sections: dict[str, Any] = {"data.eval": config.data.eval, "data.distractors": config.data.distractors}
    sections |= {f"data.train.{name}": source for name, source in config.data.train.items()}
    sections |= {f"eval.extra_tasks.{name}": task for name, task in config.eval.extra_tasks.items()}
    sections |= {f"extra_losses.{name}": loss for name, loss in config.extra_losses.items()}
    return {f"{key}.options": section.options for key, section in sections.items()}


def _check_storable(value: Any, place: str) -> None:
    """Refuses an option that would not read back from the run's `run.json` as it was given."""
    if isinstance(value, dict):
        for name, item in value.items():
            if not isinstance(name, str):
                raise InputError(f"{place}: the key {name!r} cannot be stored as JSON, whose keys are text.")
            _check_storable(item, f"{place}.{name}")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            _check_storable(item, f"{place}[{index}]")
    elif isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{place}: {value} cannot be stored as JSON, whose numbers are finite.")
    elif not isinstance(value, str | int | float | None):
        raise InputError(
            f"{place}: a value of type {type(value).__name__} cannot be stored as JSON. "
            "Use text, a number, True, False, None, or a list or dict of those."
        )
