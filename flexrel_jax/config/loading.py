"""Finds and runs an ml_collections config file, given by its path or by a bundled config's name."""

import contextlib
import dataclasses
import pathlib
import runpy
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from etils import epath
from ml_collections import ConfigDict

from flexrel_jax.config import recipes
from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.overrides import apply_override
from flexrel_jax.config.schema import Config
from flexrel_jax.config.stored import read_stored_config
from flexrel_jax.config.validation import parse_config
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.import_paths import make_importable

_PACKAGE = pathlib.Path(__file__).parents[1]


def base_config() -> ConfigDict:
    """Returns every field at its default, which is what a config file's `get_config` starts from."""
    return ConfigDict(dataclasses.asdict(Config()), type_safe=False)


def load_config(spec: str) -> ConfigDict:
    """Returns the values of another config file, to build on. `spec` is as for `--config`."""
    return ConfigFile(spec).values()


class ConfigFile:
    """A config file that has been run, so that its `get_config` and `sweep` can be called.

    The folder of a user's file becomes importable, so the config can name a reader, task or loss that lies there.
    """

    def __init__(self, spec: str) -> None:
        """`spec` is `PATH[:OPTIONS]`. The name of a config that comes with FlexRel may replace the path.

        It may also be a JSON file, such as a run's `run.json`, which takes no options.
        """
        self.path: pathlib.Path | epath.Path
        if _is_stored(spec):
            self.path = as_path(spec)
            self.options = ""
            stored = read_stored_config(self.path)
            self._globals: dict[str, Any] = {"get_config": lambda: ConfigDict(stored, type_safe=False)}
            return
        name, _, self.options = spec.partition(":")
        if name.lower().endswith(".json"):
            raise InputError(f"{name}: a stored config takes no options. Change a field with --config.KEY=VALUE")
        self.path = _find_file(name)
        folder = self.path.absolute().parent
        if folder.resolve() != _bundled_folder().resolve():
            make_importable(folder)
        with self._errors_naming_the_line():
            self._globals = runpy.run_path(str(self.path))

    def values(self) -> ConfigDict:
        """Returns what the file's `get_config` gives, unchecked."""
        get_config = self._function("get_config")
        with self._errors_naming_the_line():
            values = get_config(self.options) if self.options else get_config()
        if not isinstance(values, ConfigDict):
            raise InputError(f"{self.path}: get_config must return a ConfigDict, such as flexrel_jax.base_config().")
        return values

    def load(self, overrides: Mapping[str, Any]) -> Config:
        """Returns the checked config.

        Args:
            overrides: New values by dotted key. A value is as typed on a command line, or already parsed.
        """
        with recipes.following(overrides.get("recipe")):
            values = self.values()
        with values.unlocked():
            for key, value in overrides.items():
                apply_override(values, key, value)
        return parse_config(values.to_dict(), str(self.path))

    def sweep(self) -> list[dict[str, Any]]:
        """Returns the overrides of each run that the file's `sweep(add)` adds."""
        runs: list[dict[str, Any]] = []

        def add(**overrides: Any) -> None:
            runs.append(flatten_keys(overrides))

        sweep = self._function("sweep")
        with self._errors_naming_the_line():
            sweep(add)
        return runs

    def _function(self, name: str) -> Callable[..., Any]:
        if name not in self._globals:
            raise InputError(f"{self.path}: defines no {name}().")
        return self._globals[name]

    @contextlib.contextmanager
    def _errors_naming_the_line(self) -> Iterator[None]:
        """Turns an exception in the file's code into a message that names the file's last line to have run."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(self.path)]
            place = f"{self.path}, line {lines[-1]}" if lines else self.path
            reason = " ".join(str(error).split())
            raise InputError(f"{place}: {type(error).__name__}: {reason}") from error


def _is_stored(spec: str) -> bool:
    """Tells a JSON file from a Python one whose last option names a JSON file."""
    has_options = ":" in spec.removeprefix("gs:")
    return spec.lower().endswith(".json") and not has_options


def _bundled_folder() -> pathlib.Path:
    """A wheel has the bundled configs inside the package, and a checkout has them beside it."""
    in_wheel = _PACKAGE / "bundled_configs"
    return in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "configs"


def _find_file(name: str) -> pathlib.Path:
    path = pathlib.Path(name).expanduser()
    if path.is_file():
        return path
    if (path / "run.json").exists():
        raise InputError(f"{path}: is a run. To use its config, pass --config {path / 'run.json'}")
    if path.parent != pathlib.Path():
        raise InputError(f"{path}: the config file does not exist.")
    bundled = {file.stem: file for file in _bundled_folder().glob("*.py")}
    if path.stem not in bundled:
        raise unknown_name("config", name, bundled)
    return bundled[path.stem]
