"""Finds a published model's files, in a folder or on Hugging Face."""

import huggingface_hub
from etils import epath
from huggingface_hub import errors

from input_pipeline.errors import InputError
from input_pipeline.files import as_path, is_remote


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
