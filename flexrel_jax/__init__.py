"""FlexRel: length-controlled region captions and relational similarity.

The names here are the public Python API. Modules below this one are internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from flexrel_jax.api import Model, load
    from flexrel_jax.config.file_options import parse_options
    from flexrel_jax.config.loading import base_config, load_config
    from flexrel_jax.evaluation.tasks.user_task import Task
    from flexrel_jax.inference.captions import Caption
    from flexrel_jax.input_pipeline.records import Record, Style
    from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.skips import SkipReport
    from flexrel_jax.storage.any_model import model_settings
    from flexrel_jax.training.losses import LossInputs

__all__ = [
    "Caption",
    "InputError",
    "LossInputs",
    "Model",
    "Record",
    "SkipReport",
    "Source",
    "SourceConfig",
    "Style",
    "Task",
    "base_config",
    "load",
    "load_config",
    "model_settings",
    "parse_options",
]

# Each name is imported on first use, so that `flexrel --help` does not wait for JAX.
_HOMES = {
    "load": "api",
    "Model": "api",
    "Caption": "inference.captions",
    "InputError": "input_pipeline.support.errors",
    # For config files.
    "base_config": "config.loading",
    "load_config": "config.loading",
    "parse_options": "config.file_options",
    "model_settings": "storage.any_model",
    # For a reader, a task or a loss of one's own.
    "Record": "input_pipeline.records",
    "Style": "input_pipeline.records",
    "Source": "input_pipeline.sources.base",
    "SourceConfig": "input_pipeline.sources.base",
    "SkipReport": "input_pipeline.support.skips",
    "Task": "evaluation.tasks.user_task",
    "LossInputs": "training.losses",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
