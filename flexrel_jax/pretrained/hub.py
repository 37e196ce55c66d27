"""Finds a published model's files, in a folder or on Hugging Face."""

import logging
from collections.abc import Mapping
from typing import Any

import huggingface_hub
import humanize
from etils import epath
from huggingface_hub import constants, errors

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, is_remote, read_json
from flexrel_jax.models.config import TowerSize

logger = logging.getLogger(__name__)

_LARGE_FILE_BYTES = 20_000_000


class MissingModelFile(InputError):
    """The model is there, and has no file of that name."""


def model_file(model: str, name: str) -> epath.Path:
    """Finds the file `name` of `model`, a folder or a Hugging Face id, and downloads it if need be.

    A file that was downloaded before is used with no request.
    """
    folder = as_path(model)
    if is_remote(model) or folder.exists():
        if not (folder / name).exists():
            raise MissingModelFile(f"{folder}: has no {name}.")
        return folder / name
    try:
        cached = huggingface_hub.try_to_load_from_cache(model, name)
        if isinstance(cached, str):
            return epath.Path(cached)
        if cached is huggingface_hub._CACHED_NO_EXIST:
            raise MissingModelFile(f"{model}: has no {name}.")
        return _download(model, name)
    except errors.HFValidationError as error:
        raise InputError(f"{folder}: does not exist.") from error
    except errors.RemoteEntryNotFoundError as error:
        raise MissingModelFile(f"{model}: has no {name}.") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, OSError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(
            f"{model}: is not a folder here, and {name} did not download from Hugging Face: {reason}\n"
            f"To work offline, run `hf download {model} --include '*.json' --include '*.txt' --include '*.model' "
            f"--include '*.safetensors'` where there is a network, and copy its cache to {constants.HF_HUB_CACHE}."
        ) from error


def _download(model: str, name: str) -> epath.Path:
    """Downloads a file, with the library's progress bar. Weights are announced first, as the bar needs a terminal."""
    if name.endswith(".safetensors"):
        size = huggingface_hub.hf_hub_download(model, name, dry_run=True).file_size
        if size and size > _LARGE_FILE_BYTES:
            logger.warning("Downloading %s (%s). This happens once.", model, humanize.naturalsize(size))
    return epath.Path(huggingface_hub.hf_hub_download(model, name))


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
