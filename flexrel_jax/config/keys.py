"""Dotted keys such as `optimizer.learning_rate`, and the fields of the schema that they name."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from flexrel_jax.config.schema import Config, DataConfig
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name


def flatten_keys(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested dicts into one dict with dotted keys. An empty dict leaves no key."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten_keys(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def field_type(key: str) -> Any:
    """Returns the type of the field that a key names, or raises an error that suggests the nearest key.

    Everything inside an `options` dict belongs to the user's own code, and has the type `Any`.
    """
    section: Any = Config
    section_key = ""
    for name in key.split("."):
        if section is Any:
            return Any
        if typing.get_origin(section) is dict:
            _, section = typing.get_args(section)
        else:
            fields = typing.get_type_hints(section) if dataclasses.is_dataclass(section) else {}
            if name not in fields:
                raise _unknown_key(key, section_key, name, list(fields))
            section = fields[name]
        section_key += f"{name}."
    return section


def last_name(key: str) -> str:
    """Returns a key without its sections: `learning_rate` for `optimizer.learning_rate`."""
    return key.split(".")[-1]


def keys_named(name: str) -> list[str]:
    """Lists the keys that are or end in a name. A training source is called NAME in them."""
    with_a_source = DataConfig(train={"NAME": SourceConfig()})
    defaults = dataclasses.asdict(Config()) | {"data": dataclasses.asdict(with_a_source)}
    return [key for key in flatten_keys(defaults) if f".{key}".endswith(f".{name}")]


def _unknown_key(key: str, section: str, wrong_name: str, siblings: list[str]) -> InputError:
    """Suggests a field of that name in another section if there is just one, and else the nearest sibling."""
    namesakes = keys_named(last_name(key))
    if len(namesakes) == 1:
        return InputError(f"Unknown config key '{key}'. Did you mean '{namesakes[0]}'?")
    return unknown_name("config key", wrong_name, siblings, section)
