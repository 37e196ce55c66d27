"""Opens a source by its kind."""

import logging
import pkgutil

from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.user_readers import open_user_source
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.import_paths import is_import_path
from flexrel_jax.input_pipeline.support.skips import SkipReport

logger = logging.getLogger(__name__)

# Each is `module:name` in this folder. They are imported on use, since the TFDS reader brings TensorFlow with it.
READERS = {
    "coco": "coco:read_coco",
    "coco_phrases": "coco_phrases:read_coco_phrases",
    "flickr": "flickr:FlickrEntities",
    "gqa": "questions:QuestionSource",
    "grit": "coco:read_grit",
    "groups": "relsim:read_groups",
    "images": "relsim:read_images",
    "msrvtt_qa": "questions:QuestionSource",
    "msvd_qa": "questions:QuestionSource",
    "okvqa": "questions:QuestionSource",
    "regions": "regions:RegionsSource",
    "relsim": "relsim:read_relsim",
    "scenes": "scenes:DrawnScenes",
    "tfds": "tfds:TfdsSource",
    "vg": "vg:VisualGenome",
    "vizwiz": "questions:QuestionSource",
    "vqav2": "questions:QuestionSource",
    "yolo": "yolo:read_yolo",
}


def open_source(config: SourceConfig, skips: SkipReport) -> Source:
    """Opens a dataset with the reader that its config names.

    Args:
        config: Its `kind` is one of `READERS`, or the import path of a user's own reader.
        skips: Counts what the reader leaves out, now or when a record is read later.
    """
    open_with = open_user_source if is_import_path(config.kind) else _open_built_in
    source = open_with(config, skips)
    logger.info("Read %s: %s images", source.name, f"{len(source):,}")
    return source


def _open_built_in(config: SourceConfig, skips: SkipReport) -> Source:
    if config.kind not in READERS:
        raise unknown_name("source kind", config.kind, READERS)
    if config.options:
        raise InputError(
            f"The {config.kind} source takes no options, and was given: {', '.join(config.options)}. "
            "Options are for a reader of your own."
        )
    if not config.path and config.kind not in ("coco", "scenes"):  # COCO has its own message, and scenes need no path
        raise InputError(f"The {config.kind} source has no path. The top of the config file says how to give one.")
    read = pkgutil.resolve_name(f"{__package__}.{READERS[config.kind]}")
    return read(config, skips)
