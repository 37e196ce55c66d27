"""Opens a source by its kind."""

import dataclasses
import logging
import pkgutil

from flexrel_jax.input_pipeline.source_checks import check_sample
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.holdout import Part
from flexrel_jax.input_pipeline.sources.image_finder import split_names
from flexrel_jax.input_pipeline.sources.layouts import kind_of
from flexrel_jax.input_pipeline.sources.user_readers import open_user_source
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import as_path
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
    "imagefolder": "box_tables:read_image_folder",
    "images": "relsim:read_images",
    "lvis": "coco:read_coco",
    "msrvtt_qa": "questions:QuestionSource",
    "msvd_qa": "questions:QuestionSource",
    "okvqa": "questions:QuestionSource",
    "regions": "regions:RegionsSource",
    "relsim": "relsim:read_relsim",
    "scenes": "scenes:DrawnScenes",
    "table": "box_tables:read_box_table",
    "tfds": "tfds:TfdsSource",
    "vg": "vg:VisualGenome",
    "vizwiz": "questions:QuestionSource",
    "vqav2": "questions:QuestionSource",
    "yolo": "yolo:read_yolo",
}
_STATE_THEIR_BOXES = ("coco", "coco_phrases", "grit", "imagefolder", "lvis", "regions", "table", "yolo")
_HAVE_IMAGE_FILES = (*_STATE_THEIR_BOXES, "flickr", "groups", "relsim", "vg")


def open_source(config: SourceConfig, skips: SkipReport) -> Source:
    """Opens a dataset with the reader that its config names.

    Args:
        config: Its `kind` is one of `READERS`, the import path of a user's own reader, or empty.
        skips: Counts what the reader leaves out, now or when a record is read later.
    """
    config = _with_kind(config)
    open_with = open_user_source if is_import_path(config.kind) else _open_built_in
    if config.holdout:
        held_out = config.split in split_names("val")
        whole = dataclasses.replace(config, split="train" if held_out else config.split, holdout=0, max_images=0)
        source: Source = Part(open_with(whole, skips), config.holdout, held_out, config.max_images)
    else:
        source = open_with(config, skips)
    logger.info("Read %s: %s images", source.name, f"{len(source):,}")
    return source


def open_checked_source(config: SourceConfig, skips: SkipReport) -> Source:
    """Opens a dataset for long work, and first looks at a sample of its images and texts."""
    config = _with_kind(config)
    source = open_source(config, skips)
    if config.kind in _HAVE_IMAGE_FILES or is_import_path(config.kind):
        check_sample(source)
    return source


def _with_kind(config: SourceConfig) -> SourceConfig:
    return config if config.kind else dataclasses.replace(config, kind=kind_of(as_path(config.path)))


def _open_built_in(config: SourceConfig, skips: SkipReport) -> Source:
    if config.kind not in READERS:
        raise unknown_name("source kind", config.kind, READERS)
    if config.options:
        raise InputError(
            f"The {config.kind} source takes no options, and was given: {', '.join(config.options)}. "
            "Options are for a reader of your own."
        )
    if (config.box_format or config.box_unit) and config.kind not in _STATE_THEIR_BOXES:
        raise InputError(f"The {config.kind} source has one format of boxes, and takes no box_format or box_unit.")
    if not config.path and config.kind not in ("coco", "scenes"):  # COCO has its own message, and scenes need no path
        raise InputError(
            f"The {config.kind} source has no path. Give one in the config's options, as in NAME:data_dir=DIR"
        )
    read = pkgutil.resolve_name(f"{__package__}.{READERS[config.kind]}")
    return read(config, skips)
