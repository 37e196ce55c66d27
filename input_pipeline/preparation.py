"""Writes any source as TFDS shards in ArrayRecord form. A second run carries on after the last whole shard."""

import logging
import pathlib
import re
import tempfile
from collections.abc import Iterable
from typing import Any

import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath

from flexrel_jax.input_pipeline.formats import prepared
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image, read_image_file
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json, write_json
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

logger = logging.getLogger(__name__)

_RECEIPTS = "receipts"  # one small file a shard, written after it: a shard with no receipt is written again


def prepare(source: Source, split: str, folder: epath.Path, shard_size: int, skips: SkipReport) -> int:
    """Adds a split to the dataset in `folder`, and returns its number of images."""
    if not re.fullmatch(r"\w+", split, re.ASCII) or split == "all":
        raise InputError(f"TFDS does not allow a split called '{split}'. Name it with --output-split.")
    about = {
        "fingerprint": source.fingerprint,
        "source_images": len(source),
        "shard_size": shard_size,
        "class_names": list(source.class_names),
        "styles": sorted(map(int, source.styles)),
    }
    manifest = _claim(folder, split, about)
    starts = range(0, len(source), shard_size)
    lengths = []
    for number, start in enumerate(progress(starts, "Preparing", "shards")):
        shard = folder / f"{prepared.NAME}-{split}.array_record-{number:05d}-of-{len(starts):05d}"
        receipt = folder / _RECEIPTS / f"{split}-{number:05d}.json"
        if not (receipt.exists() and shard.exists()):
            write_json(receipt, _write_shard(source.scan(start, min(start + shard_size, len(source))), shard))
        written = read_json(receipt)
        lengths.append(written["images"])
        for cause, item in written["skipped"]:
            skips.add(cause, item)
    if not sum(lengths):
        raise InputError(f"{source.name}: no image could be used, such as {written['skipped'][0][1]}.")

    manifest["splits"][split] = about | {"shard_lengths": lengths, "skipped": skips.as_dict()}
    write_json(folder / prepared.MANIFEST, manifest)
    _write_tfds_metadata(folder, manifest["splits"])
    return sum(lengths)


def _claim(folder: epath.Path, split: str, about: dict[str, Any]) -> dict[str, Any]:
    """Records what the split is made from, so that shards of different data are never mixed."""
    manifest = prepared.read_manifest(folder)
    if manifest is None and (folder / "dataset_info.json").exists():
        raise InputError(f"{folder}: holds another TFDS dataset. Choose a new folder.")
    manifest = manifest or {"format_version": prepared.FORMAT_VERSION, "splits": {}}
    known = manifest["splits"].setdefault(split, about)
    if changed := [key for key in about if known[key] != about[key]]:
        raise InputError(f"{folder}: its '{split}' split was begun with another {changed[0]}. Choose a new folder.")
    write_json(folder / prepared.MANIFEST, manifest)
    return manifest


def _write_shard(records: Iterable[Record], path: epath.Path) -> dict[str, Any]:
    images, skipped = 0, []
    with tempfile.TemporaryDirectory() as scratch:  # the writer takes only local paths
        local = pathlib.Path(scratch, "shard")
        writer = ArrayRecordWriter(str(local), "group_size:1,uncompressed")
        for record in records:
            try:
                open_image(record)
            except UnreadableImage as error:
                skipped.append(("unreadable image", str(error)))
                continue
            if not record.texts:
                skipped.append(("image with no usable region", f"image {record.image_id}"))
                continue
            writer.write(prepared.serialize(record, read_image_file(record.image)))
            images += 1
        writer.close()
        epath.Path(local).copy(path, overwrite=True)
    return {"images": images, "skipped": skipped}


def _write_tfds_metadata(folder: epath.Path, splits: dict[str, Any]) -> None:
    template = tfds.core.ShardedFileTemplate(folder, dataset_name=prepared.NAME, filetype_suffix="array_record")
    identity = tfds.core.DatasetIdentity(prepared.NAME, tfds.core.Version("1.0.0"), str(folder), module_name="")
    info = tfds.core.DatasetInfo(builder=identity, features=prepared.FEATURES, description="Made by flexrel prepare.")
    info.set_file_format(tfds.core.FileFormat.ARRAY_RECORD)
    finished = {name: about["shard_lengths"] for name, about in splits.items() if "shard_lengths" in about}
    infos = [tfds.core.SplitInfo(name, lengths, 0, template.replace(split=name)) for name, lengths in finished.items()]
    info.set_splits(tfds.core.SplitDict(infos))
    info.write_to_directory(folder)
