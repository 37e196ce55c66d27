"""Reads the config that a run has stored, so that it can be used again."""

import os
from typing import Any

from etils import epath

from flexrel_jax.config.keys import flatten_keys, last_name
from flexrel_jax.config.validation import as_stored, parse_config
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json
from flexrel_jax.input_pipeline.support.import_paths import is_import_path

_PATH_FIELDS = ("path", "images", "exclude_test_of", "init_from", "tokenizer", "encoder_weights", "boxes")


def read_stored_config(path: epath.Path) -> dict[str, Any]:
    """Gives every field's value, from a run's `run.json` or from a JSON file that holds only a config."""
    content = read_json(path)
    values = content.get("config", content) if isinstance(content, dict) else None
    if not isinstance(values, dict):
        raise InputError(f"{path}: holds no config. It should be the run.json of a run.")
    complete = as_stored(parse_config(values, str(path)))
    return _with_paths_from(str(content.get("started_in", "")), complete)


def require_plain_data(values: dict[str, Any], path: epath.Path) -> None:
    """Refuses a stored config that would run code or call a server, for when the user has not asked for it by name."""
    for key, value in flatten_keys(values).items():
        names_a_reader = key.startswith("data.") and last_name(key) == "kind" and is_import_path(str(value))
        names_other_code = key.startswith(("eval.extra_tasks.", "extra_losses."))
        if names_a_reader or names_other_code or (key == "eval.llm.endpoint" and value):
            raise InputError(
                f"{path}: has {key}={value}, and FlexRel runs code or calls a server only for a config that you "
                f"name. Pass the run's config file, or, if you trust this one, --config {path}"
            )


def _with_paths_from(folder: str, values: dict[str, Any]) -> dict[str, Any]:
    """Makes a relative path start at the folder that the run was started in, if it leads nowhere from here."""
    mended = dict(values)
    for name, value in values.items():
        if isinstance(value, dict):
            mended[name] = _with_paths_from(folder, value)
        elif name in _PATH_FIELDS and isinstance(value, str) and value:
            from_there = os.path.join(folder, value)  # noqa: PTH118
            if not os.path.exists(value) and os.path.exists(from_there):  # noqa: PTH110
                mended[name] = from_there
    return mended
