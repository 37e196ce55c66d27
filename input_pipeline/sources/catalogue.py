"""Opens a source by its kind."""

import importlib
import logging

from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.skips import SkipReport

logger = logging.getLogger(__name__)

# Imported on use, since the TFDS reader brings TensorFlow with it.
READERS = {
    "coco": ("coco", "read_coco"),
    "grit": ("coco", "read_grit"),
    "groups": ("relsim", "read_groups"),
    "images": ("relsim", "read_images"),
    "relsim": ("relsim", "read_relsim"),
    **dict.fromkeys(("vqav2", "okvqa", "gqa", "vizwiz", "msrvtt_qa", "msvd_qa"), ("questions", "QuestionSource")),
    "regions": ("regions", "RegionsSource"),
    "scenes": ("scenes", "DrawnScenes"),
    "tfds": ("tfds", "TfdsSource"),
    "vg": ("vg", "VisualGenome"),
}


def open_source(config: SourceConfig, skips: SkipReport) -> Source:
    if config.kind not in READERS:
        raise unknown_name("source kind", config.kind, READERS)
    if not config.path and config.kind not in ("coco", "scenes"):
        raise InputError(f"The {config.kind} source has no path. The top of the config file says how to give one.")
    module, reader = READERS[config.kind]
    source: Source = getattr(importlib.import_module(f"{__package__}.{module}"), reader)(config, skips)
    logger.info("Read %s: %s images", source.name, f"{len(source):,}")
    return source
