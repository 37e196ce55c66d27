"""Writes any source as TFDS shards in ArrayRecord form. A second run carries on after the last whole shard."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

import tensorflow_datasets as tfds
from etils import epath

from flexrel_jax.input_pipeline.formats import prepared
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image, read_image_file
from flexrel_jax.input_pipeline.formats.shards import shard_writer
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json, write_json, writing
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

_RECEIPTS = "receipts"  # one small file for each shard, written after it: a shard with no receipt is written again


class _Receipt(TypedDict):
    """What went into a finished shard."""

    images: int
    skipped: list[tuple[str, str]]  # the cause, and the item


def prepare(source: Source, split: str, folder: epath.Path, shard_size: int, skips: SkipReport) -> int:
    """Adds a split to a prepared dataset, and returns how many images it holds.

    Args:
        source: The records to write.
        split: The name to store them under.
        folder: The dataset's folder, local or remote. It may be new, or hold other splits or a part of this one.
        shard_size: How many of the source's images go to each shard.
        skips: Counts the images left out, including those that an earlier, unfinished run left out.
    """
    if not re.fullmatch(r"\w+", split, re.ASCII) or split == "all":
        raise InputError(f"TFDS does not allow a split called '{split}'. Name it with --output-split.")
    made_from = {
        "fingerprint": source.fingerprint,
        "source_images": len(source),
        "shard_size": shard_size,
        "class_names": list(source.class_names),
        "styles": sorted(map(int, source.styles)),
    }
    manifest = _claim_split(folder, split, made_from)

    shard_lengths = []
    for receipt in _write_missing_shards(source, split, folder, shard_size):
        shard_lengths.append(receipt["images"])
        for cause, item in receipt["skipped"]:
            skips.add(cause, item)
    if not sum(shard_lengths):
        _, example = receipt["skipped"][0]
        raise InputError(f"{source.name}: no image could be used, such as {example}.")

    manifest["splits"][split] = made_from | {"shard_lengths": shard_lengths, "skipped": skips.as_dict()}
    write_json(folder / prepared.MANIFEST, manifest)
    _write_tfds_metadata(folder, manifest["splits"])
    return sum(shard_lengths)


def _claim_split(folder: epath.Path, split: str, made_from: dict[str, Any]) -> dict[str, Any]:
    """Notes in the manifest what the split is made from, so that shards of different data are never mixed."""
    manifest = prepared.read_manifest(folder)
    if manifest is None:
        if (folder / "dataset_info.json").exists():
            raise InputError(f"{folder}: holds another TFDS dataset. Choose a new folder.")
        manifest = {"format_version": prepared.FORMAT_VERSION, "splits": {}}
    begun_from = manifest["splits"].setdefault(split, made_from)
    for key, value in made_from.items():
        if begun_from[key] != value:
            raise InputError(f"{folder}: its '{split}' split was begun with another {key}. Choose a new folder.")
    write_json(folder / prepared.MANIFEST, manifest)
    return manifest


def _write_missing_shards(source: Source, split: str, folder: epath.Path, shard_size: int) -> Iterator[_Receipt]:
    """Yields the receipt of every shard, after writing the shard if no earlier run did."""
    starts = range(0, len(source), shard_size)
    for number, start in enumerate(progress(starts, "Preparing", "shards")):
        shard_path = folder / f"{prepared.NAME}-{split}.array_record-{number:05d}-of-{len(starts):05d}"
        receipt_path = folder / _RECEIPTS / f"{split}-{number:05d}.json"
        if not (receipt_path.exists() and shard_path.exists()):
            stop = min(start + shard_size, len(source))
            receipt = _write_shard(source.scan(start, stop), shard_path)
            write_json(receipt_path, receipt)
        yield read_json(receipt_path)


def _write_shard(records: Iterable[Record], path: epath.Path) -> _Receipt:
    receipt = _Receipt(images=0, skipped=[])
    with shard_writer(path) as write:
        for record in records:
            try:
                open_image(record)
            except UnreadableImage as error:
                receipt["skipped"].append(("unreadable image", str(error)))
                continue
            if not record.texts:
                receipt["skipped"].append(("image with no usable region", f"image {record.image_id}"))
                continue
            write(prepared.serialize(record, read_image_file(record.image)))
            receipt["images"] += 1
    return receipt


def _write_tfds_metadata(folder: epath.Path, splits: dict[str, Any]) -> None:
    """Writes the files by which TFDS itself opens the folder. They list only the finished splits."""
    template = tfds.core.ShardedFileTemplate(folder, dataset_name=prepared.NAME, filetype_suffix="array_record")
    split_infos = [
        tfds.core.SplitInfo(name, split["shard_lengths"], num_bytes=0, filename_template=template.replace(split=name))
        for name, split in splits.items()
        if "shard_lengths" in split
    ]
    identity = tfds.core.DatasetIdentity(prepared.NAME, tfds.core.Version("1.0.0"), str(folder), module_name="")
    info = tfds.core.DatasetInfo(builder=identity, features=prepared.FEATURES, description="Made by flexrel prepare.")
    info.set_file_format(tfds.core.FileFormat.ARRAY_RECORD)
    info.set_splits(tfds.core.SplitDict(split_infos))
    with writing(folder):
        info.write_to_directory(folder)
