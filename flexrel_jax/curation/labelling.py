"""Captions a dataset's own boxes into a regions file, a line at a time, so that a killed run carries on."""

import contextlib
import hashlib
import io
import itertools
import json
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

import filelock
from etils import epath

from flexrel_jax.api import Model
from flexrel_jax.curation.coco_output import write_coco
from flexrel_jax.inference.caption_request import CaptionOptions
from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.datasets import OpenedImage, image_batches
from flexrel_jax.input_pipeline.records import UNNAMED, Style
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.sources.regions import format_line, region_entry
from flexrel_jax.input_pipeline.support import files
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


class LabelFile:
    """The output of one run: a regions file (.jsonl), or COCO's layout (.json), which is made from one at the end."""

    def __init__(self, path: epath.Path) -> None:
        if path.suffix.lower() not in (".jsonl", ".json"):
            raise InputError(f"{path}: must end in .jsonl, for a regions file, or in .json, for COCO's layout.")
        if files.is_remote(path):
            raise InputError(f"{path}: grows a line at a time, which a bucket does not allow. Write it to a disk.")
        self.path = path
        self.is_coco = path.suffix.lower() == ".json"
        self.lines = path.parent / f"{path.name}.partial" if self.is_coco else path
        self.image_folder = path.parent / f"{path.stem}-images"
        self._marker = path.parent / f"{path.name}.settings"
        if path.exists() and not self._marker.exists():  # it may hold corrections
            raise InputError(f"{path}: exists. Delete it, or choose another --output.")

    @contextlib.contextmanager
    def claimed(self, settings: dict[str, Any]) -> Iterator[None]:
        """Holds the output for one process, and refuses to add to one that was begun with other settings."""
        name = hashlib.sha256(os.fsencode(self.path)).hexdigest()[:16]
        try:
            lock = filelock.FileLock(files.cache_root() / "locks" / name).acquire(timeout=0)
        except filelock.Timeout as error:
            raise InputError(f"{self.path}: another process is writing it. Give each --shard its own.") from error
        with lock:
            if self.path.exists() or self.lines.exists():
                self._check_settings(json.loads(json.dumps(settings)))
            else:
                files.write_json(self._marker, {"format_version": FORMAT_VERSION, **settings})
            yield

    def _check_settings(self, settings: dict[str, Any]) -> None:
        stored = files.read_versioned_json(self._marker, FORMAT_VERSION)
        for key, value in settings.items():
            if stored.get(key) != value:
                raise InputError(
                    f"{self.path}: was begun with {key}={stored.get(key)}, not {value}. "
                    "Delete it, or choose another --output."
                )

    def next_position(self) -> int:
        """Where in the source to carry on. A last line that a kill cut short is removed."""
        position = 0
        whole_bytes = 0
        if not self.lines.exists():
            return position
        with self.lines.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    position = max(position, json.loads(line)["position"] + 1)
                except (ValueError, KeyError, TypeError) as error:
                    if line.endswith(b"\n"):
                        raise InputError(
                            f"{self.lines}, line {number}: was changed, so it cannot be resumed."
                        ) from error
                    os.truncate(self.lines, whole_bytes)
                    break
                whole_bytes += len(line)
                if not line.endswith(b"\n"):
                    files.append(self.lines, b"\n")
                    break
        return position


def label_dataset(
    model: Model, source: Source, output: LabelFile, shard: tuple[int, int], options: CaptionOptions, skips: SkipReport
) -> None:
    """Captions the images of one shard that the output does not have yet.

    Args:
        model: Writes the captions.
        source: Has the boxes.
        output: Where they go.
        shard: This run's number, and how many there are. Each takes a run of the source's images.
        options: For `Model.caption`.
        skips: Counts the boxes and images that cannot be used.
    """
    number, shards = shard
    positions = range(len(source) * number // shards, len(source) * (number + 1) // shards)
    settings = {"model": model.fingerprint, "data": source.fingerprint, "shard": f"{number}/{shards}", **options}
    with output.claimed(settings):
        if output.is_coco and output.path.exists():
            logger.info("%s is finished already", output.path)
            return
        start = max(output.next_position(), positions.start)
        done = start - positions.start
        if done:
            logger.info("Carrying on after %s of %s images", f"{done:,}", f"{len(positions):,}")
        # A batch is run whole, as its size decides the last digits of its results.
        batches = image_batches(source, positions[done - done % model.batch_size :], model.batch_size, skips)
        captioned = itertools.chain.from_iterable(_caption(model, batch, options) for batch in batches)
        new = (pair for pair in captioned if pair[0].position >= start)
        for opened, captions in progress(new, "Captioning", "images", len(positions), done=done):
            files.append(output.lines, _line(opened, captions, options.get("style", "caption"), output))
        if not output.lines.exists():
            raise InputError(f"{source.name}: no image of shard {number}/{shards} could be captioned.")
        if output.is_coco:
            write_coco(output.lines, output.path)
            output.lines.unlink()


def _caption(
    model: Model, batch: Sequence[OpenedImage], options: CaptionOptions
) -> Iterator[tuple[OpenedImage, list[Caption]]]:
    by_image = model.caption([one.image for one in batch], [one.regions for one in batch], **options)
    return zip(batch, by_image, strict=True)


def _line(opened: OpenedImage, captions: Sequence[Caption], style: str, output: LabelFile) -> bytes:
    """One image's line. Each caption keeps its box's label and mask."""
    record = opened.record
    size = opened.image.size
    captions_per_box = len(captions) // len(record.boxes)
    regions = []
    for place, caption in enumerate(captions):
        box = place // captions_per_box
        more: dict[str, Any] = {"score": round(caption.score, 4)}
        if style != "caption":
            more["style"] = style
        if record.styles[box] == Style.LABEL and record.texts[box] != UNNAMED:
            more["label"] = record.texts[box]
        mask = record.mask_of_each[box]
        if mask and (segmentation := mask.as_segmentation(record.boxes[box], size)):
            more["mask"] = segmentation
        regions.append(region_entry(caption.box, caption.caption, **more))
    width, height = size
    image = _image_path(opened, output.image_folder)
    return format_line(image, record.image_id, regions, position=opened.position, width=width, height=height)


def _image_path(opened: OpenedImage, folder: epath.Path) -> str:
    """Names a file that shows the image as it was captioned, and writes one if the source has none.

    That is so for an image inside a dataset's own files, and for one whose boxes ignore its EXIF rotation.
    """
    if opened.file:
        return opened.file
    path = folder / f"{opened.position:08d}.png"
    content = io.BytesIO()
    opened.image.save(content, "PNG", exif=b"")
    files.write_atomically(path, content.getvalue())
    return str(path)
