"""Finds a published model's files, in a folder or on Hugging Face."""

from collections.abc import Mapping
from typing import Any

import huggingface_hub
from etils import epath
from huggingface_hub import errors

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, is_remote, read_json
from flexrel_jax.models.config import TowerSize


def model_file(model: str, name: str) -> epath.Path:
    """Finds the file `name` of `model`, a folder or a Hugging Face id, and downloads it if need be.

    A file that was downloaded before is used with no request.
    """
    folder = as_path(model)
    if is_remote(model) or folder.exists():
        if not (folder / name).exists():
            raise InputError(f"{folder}: has no {name}.")
        return folder / name
    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name)
        if isinstance(cached, str):
            return epath.Path(cached)
        return epath.Path(huggingface_hub.hf_hub_download(model, name))
    except errors.HFValidationError as error:
        raise InputError(f"{folder}: does not exist.") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, OSError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"{model}: is not a folder here, and {name} did not download from Hugging Face: {reason}"
        ) from error


def model_config(model: str, kinds: tuple[str, ...]) -> dict[str, Any]:
    """Reads a model's `config.json`, and refuses a model whose type is not one of `kinds`."""
    config = read_json(model_file(model, "config.json"))
    if config.get("model_type") not in kinds:
        raise InputError(f"{model}: is a {config.get('model_type')} model, not {' or '.join(kinds)}.")
    return config


def tower_size(config: Mapping[str, Any], default: TowerSize) -> TowerSize:
    """Reads a transformer's size from its part of `config.json`, which leaves out the architecture's defaults."""
    return TowerSize(
        width=config.get("hidden_size", default.width),
        depth=config.get("num_hidden_layers", default.depth),
        heads=config.get("num_attention_heads", default.heads),
        mlp=config.get("intermediate_size", default.mlp),
    )
