"""Loads an ml_collections config file by path or name, applies overrides, and checks the result."""

import ast
import contextlib
import dataclasses
import pathlib
import re
import runpy
import traceback
import types
import typing
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import pydantic
from ml_collections import ConfigDict

import flexrel_jax
from flexrel_jax.config.schema import Config
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name

T = TypeVar("T")

_PACKAGE = pathlib.Path(flexrel_jax.__file__).parent


def base_config() -> ConfigDict:
    """Every field at its default: what a config file's `get_config` starts from."""
    return ConfigDict(dataclasses.asdict(Config()), type_safe=False)


def load_config(spec: str) -> ConfigDict:
    """What another config file gives, to build on. `spec` is as for `--config`."""
    return ConfigFile(spec).values()


def parse_options(text: str | None, **defaults: Any) -> types.SimpleNamespace:
    """Reads the "k=v,k=v" after the colon of `--config`. Each value takes the type of its default."""
    options = dict(defaults)
    # A path may hold commas, so one ends an option only before "name=" or a known name that stands alone.
    boundary = rf",(?=\s*[\w.]+=|\s*(?:{'|'.join(defaults)})\s*(?:,|$))"
    for option in re.split(boundary, text) if text else ():
        name, has_value, value = option.strip().partition("=")
        if name not in defaults:
            hint = f"To set a config field, pass --config.{name}={value or 'VALUE'}"
            raise InputError(f"{unknown_name('config option', name, defaults)} {hint}")
        try:
            options[name] = pydantic.TypeAdapter(type(defaults[name])).validate_python(value if has_value else True)
        except pydantic.ValidationError as error:
            raise InputError(f"Config option {option}: {error.errors()[0]['msg']}.") from error
    return types.SimpleNamespace(**options)


class ConfigFile:
    """`PATH[:OPTIONS]`, or the name of a config that comes with FlexRel in place of the path."""

    def __init__(self, spec: str) -> None:
        name, _, self.options = spec.partition(":")
        self.path = _find(name)
        with self._naming_the_line():
            self._names = runpy.run_path(str(self.path))

    def values(self) -> ConfigDict:
        get_config = self._function("get_config")
        with self._naming_the_line():
            values = get_config(self.options) if self.options else get_config()
        if not isinstance(values, ConfigDict):
            raise InputError(f"{self.path}: get_config must return a ConfigDict, such as flexrel_jax.base_config().")
        return values

    def load(self, overrides: Mapping[str, Any]) -> Config:
        """Override values are as typed on a command line, or already parsed."""
        with (values := self.values()).unlocked():
            for key, value in overrides.items():
                _override(values, key, value)
        return parse_config(Config, values.to_dict(), str(self.path))

    def sweep(self) -> list[dict[str, Any]]:
        """The overrides of each run that the file's `sweep(add)` adds."""
        runs: list[dict[str, Any]] = []
        sweep = self._function("sweep")
        with self._naming_the_line():
            sweep(lambda **overrides: runs.append(flatten_keys(overrides)))
        return runs

    def _function(self, name: str) -> Any:
        if name not in self._names:
            raise InputError(f"{self.path}: defines no {name}().")
        return self._names[name]

    @contextlib.contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(self.path)]
            place = f"{self.path}, line {lines[-1]}" if lines else self.path
            raise InputError(f"{place}: {type(error).__name__}: {' '.join(str(error).split())}") from error


def _find(name: str) -> pathlib.Path:
    path = pathlib.Path(name).expanduser()
    if path.is_file():
        return path
    if path.parent != pathlib.Path():
        raise InputError(f"{path}: the config file does not exist.")
    folder = _PACKAGE / "bundled_configs"  # in a wheel; a checkout has them beside the package
    bundled = {file.stem: file for file in (folder if folder.is_dir() else _PACKAGE.parent / "configs").glob("*.py")}
    if path.stem not in bundled:
        raise unknown_name("config", name, bundled)
    return bundled[path.stem]


def flatten_keys(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested dicts as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten_keys(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _field_type(schema: Any, key: str) -> Any:
    parts = key.split(".")
    for depth, part in enumerate(parts):
        if typing.get_origin(schema) is dict:
            schema = typing.get_args(schema)[1]
            continue
        fields = typing.get_type_hints(schema) if dataclasses.is_dataclass(schema) else {}
        if part not in fields:
            parent = "".join(f"{name}." for name in parts[:depth])
            raise _unknown_key(key, parent + part, [parent + name for name in fields])
        schema = fields[part]
    return schema


def _unknown_key(key: str, wrong_part: str, siblings: list[str]) -> InputError:
    """Also finds a field that was looked for in the wrong section, such as `learning_rate`."""
    leaf = key.rpartition(".")[2]
    moved = [known for known in flatten_keys(dataclasses.asdict(Config())) if known.rpartition(".")[2] == leaf]
    if len(moved) == 1:
        return InputError(f"Unknown config key '{key}'. Did you mean '{moved[0]}'?")
    return unknown_name("config key", wrong_part, siblings)


def _override(values: ConfigDict, key: str, value: Any) -> None:
    field_type = _field_type(Config, key)
    if isinstance(value, str) and field_type is not str:
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(value)
        if isinstance(value, str) and typing.get_origin(field_type) is tuple:
            value = [item.strip() for item in value.strip("[]()").split(",") if item.strip()]
        elif isinstance(value, int | float) and typing.get_origin(field_type) is tuple:
            value = [value]
    *parents, leaf = key.split(".")
    for parent in parents:
        if parent not in values:
            values[parent] = ConfigDict()
        values = values[parent]
    with values.ignore_type():
        values[leaf] = value


def parse_config(schema: type[T], values: Mapping[str, Any], origin: str) -> T:
    for key in flatten_keys(values):
        _field_type(schema, key)
    try:
        return pydantic.TypeAdapter(schema).validate_python(values)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        reason = first["msg"].removeprefix("Value error, ")
        given = "" if isinstance(first["input"], Mapping) else f"={first['input']!r}"
        raise InputError(
            f"{origin}: {key}{given}{': ' if key else ''}{reason}{'' if reason.endswith('?') else '.'}"
        ) from error
