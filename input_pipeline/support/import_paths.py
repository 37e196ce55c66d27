"""Imports the reader, task or loss that a config names. Nothing that a saved model's files say is ever passed here."""

import functools
import inspect
import pathlib
import pkgutil
import sys
from collections.abc import Callable, Mapping
from typing import Any

from flexrel_jax.input_pipeline.support.errors import InputError


def is_import_path(name: str) -> bool:
    """Whether a name has the form `module.function` or `module:function`, which no built-in name has."""
    return "." in name or ":" in name


def make_importable(folder: pathlib.Path) -> None:
    """Adds the folder after the others that Python searches, so that its files hide no installed package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def import_with_options(path: str, options: Mapping[str, Any], what: str) -> Callable[..., Any]:
    """The function or class at an import path, with the config's options bound as keyword arguments.

    Args:
        path: `module.name` or `module:name`. The module may be installed, or in the working folder.
        options: Keyword arguments. One that the function does not take is an error now, not at the first call.
        what: What the function is to FlexRel, such as "reader", for messages.
    """
    make_importable(pathlib.Path.cwd())
    try:
        function = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(
            f"Cannot import the {what} '{path}': {error}. Give it as module.name, where the module is installed, "
            "beside the config file or in the working folder."
        ) from error
    if not callable(function):
        raise InputError(f"The {what} '{path}' is not a function or a class.")
    try:
        inspect.signature(function).bind_partial(**options)
    except TypeError as error:
        raise InputError(f"The options do not fit the {what} '{path}': it {error}.") from error
    return functools.partial(function, **options)
