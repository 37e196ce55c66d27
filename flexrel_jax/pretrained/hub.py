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
    """`model` is a folder or a Hugging Face id. A file that was downloaded before is used with no request."""
    folder = as_path(model)
    if is_remote(model) or folder.exists():
        if not (folder / name).exists():
            raise InputError(f"{folder}: has no {name}.")
        return folder / name
    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name)
        return epath.Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(model, name))
    except errors.HFValidationError as error:
        raise InputError(f"{folder}: does not exist.") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, OSError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"{model}: is not a folder here, and {name} did not download from Hugging Face: {reason}"
        ) from error


def model_config(model: str, kinds: tuple[str, ...]) -> dict[str, Any]:
    config = read_json(model_file(model, "config.json"))
    if config.get("model_type") not in kinds:
        raise InputError(f"{model}: is a {config.get('model_type')} model, not {' or '.join(kinds)}.")
    return config


def tower_size(config: Mapping[str, Any], default: TowerSize) -> TowerSize:
    """`config.json` leaves out the values that are its architecture's defaults."""
    return TowerSize(
        config.get("hidden_size", default.width),
        config.get("num_hidden_layers", default.depth),
        config.get("num_attention_heads", default.heads),
        config.get("intermediate_size", default.mlp),
    )
