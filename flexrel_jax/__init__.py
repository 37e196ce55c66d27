"""FlexRel: length-controlled region captions and relational similarity.

The names here are the public Python API. Modules below this one are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["Caption", "InputError", "Model", "base_config", "load", "load_config", "model_settings", "parse_options"]

if TYPE_CHECKING:
    from flexrel_jax.api import Caption, Model, load
    from flexrel_jax.config.loading import base_config, load_config, parse_options
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.storage.saved_models import model_settings

# Imported on first use, so that `flexrel --help` does not wait for JAX.
_HOMES = {
    **dict.fromkeys(("Caption", "Model", "load"), "flexrel_jax.api"),
    **dict.fromkeys(("base_config", "load_config", "parse_options"), "flexrel_jax.config.loading"),
    "model_settings": "flexrel_jax.storage.saved_models",
    "InputError": "flexrel_jax.input_pipeline.support.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
