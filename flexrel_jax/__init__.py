"""FlexRel: length-controlled region captions and relational similarity.

The names here are the public Python API. Modules below this one are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["InputError", "base_config", "load_config", "model_settings", "parse_options"]

if TYPE_CHECKING:
    from flexrel_jax.runtime.config_files import base_config, load_config, parse_options
    from flexrel_jax.runtime.workdir import model_settings
    from input_pipeline.errors import InputError

# Imported on first use, so that `flexrel --help` does not wait for JAX.
_HOMES = {
    "InputError": "input_pipeline.errors",
    "base_config": "flexrel_jax.runtime.config_files",
    "load_config": "flexrel_jax.runtime.config_files",
    "model_settings": "flexrel_jax.runtime.workdir",
    "parse_options": "flexrel_jax.runtime.config_files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
