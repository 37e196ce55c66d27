"""Writes any source as TFDS shards in ArrayRecord form. Hosts may share the work, and a second run carries on."""

import dataclasses
import re
from typing import Any, NamedTuple, TypedDict

import tensorflow_datasets as tfds
from etils import epath

from flexrel_jax.input_pipeline.formats import prepared
from flexrel_jax.input_pipeline.formats.shards import shard_writer
from flexrel_jax.input_pipeline.prepared_entries import EntryMaker, LeftOut
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.buckets import KnownFiles, map_reads
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json, write_json, writing
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

_RECEIPTS = "receipts"  # one small file for each shard, written after it: a shard with no receipt is written again


@dataclasses.dataclass(frozen=True)
class Settings:
    """The choices that decide a split's files."""

    split: str
    shard_size: int  # how many of the source's images go to each shard
    image_size: int = 0  # above 0, images are shrunk until their shorter side has this many pixels


class Outcome(NamedTuple):
    images: int  # in the whole split; 0 while it is unfinished
    shards_left: int  # for other hosts to write
    skips: SkipReport


class _Shard(NamedTuple):
    images: range  # of the source
    path: epath.Path
    receipt: epath.Path


class _Receipt(TypedDict):
    """What went into a finished shard."""

    images: int
    skipped: list[tuple[str, str]]  # the cause, and the item


def prepare(
    source: Source, folder: epath.Path, settings: Settings, skips: SkipReport, part: tuple[int, int] = (0, 1)
) -> Outcome:
    """Adds a split to a prepared dataset. Whichever host finds that every shard is there finishes the split.

    Args:
        source: The records to write.
        folder: The dataset's folder, local or remote. It may be new, or hold other splits or a part of this one.
        settings: How to store them.
        skips: The report that the source counts in.
        part: This host's number, and the number of hosts that share the work.
    """
    if not re.fullmatch(r"\w+", settings.split, re.ASCII) or settings.split == "all":
        raise InputError(f"TFDS does not allow a split called '{settings.split}'. Name it with --output-split.")
    made_from = _made_from(source, settings)
    _claim_split(folder, settings.split, made_from)
    all_skips = SkipReport()
    all_skips.merge(skips.as_dict())

    shards = _list_shards(len(source), folder, settings)
    host, hosts = part
    own_shards = _unwritten(shards[host::hosts])
    with EntryMaker(source, settings.image_size, sum(len(shard.images) for shard in own_shards)) as maker:
        for shard in progress(own_shards, "Preparing", "shards"):
            _write_shard(shard, maker, skips)
    if left := _unwritten(shards):
        return Outcome(0, len(left), skips)

    shard_lengths = []
    for receipt in map_reads(read_json, [shard.receipt for shard in shards], folder):
        shard_lengths.append(receipt["images"])
        for cause, item in receipt["skipped"]:
            all_skips.add(cause, item)
    if not sum(shard_lengths):
        example = next(iter(all_skips.as_dict().values()))["examples"][0]
        raise InputError(f"{source.name}: no image could be used, such as {example}.")
    _finish_split(folder, settings.split, made_from | {"shard_lengths": shard_lengths, "skipped": all_skips.as_dict()})
    all_skips.warnings.merge(skips.warnings.as_dict())
    return Outcome(sum(shard_lengths), 0, all_skips)


def _made_from(source: Source, settings: Settings) -> dict[str, Any]:
    return {
        "fingerprint": source.fingerprint,
        "source_images": len(source),
        "shard_size": settings.shard_size,
        "image_size": settings.image_size,
        "class_names": list(source.class_names),
        "styles": sorted(map(int, source.styles)),
    }


def _claim_split(folder: epath.Path, split: str, made_from: dict[str, Any]) -> None:
    """Notes in the manifest what the split is made from, so that shards of different data are never mixed."""
    manifest = _read_or_start_manifest(folder)
    if split not in manifest["splits"]:
        manifest["splits"][split] = made_from
        write_json(folder / prepared.MANIFEST, manifest)
    begun_from = {"image_size": 0} | manifest["splits"][split]  # release 0.1.0 shrank no image
    for key, value in made_from.items():
        if begun_from[key] != value:
            raise InputError(f"{folder}: its '{split}' split was begun with another {key}. Choose a new folder.")


def _read_or_start_manifest(folder: epath.Path) -> dict[str, Any]:
    has_metadata = (folder / "dataset_info.json").exists()  # asked first, as another host writes it last
    manifest = prepared.read_manifest(folder)
    if manifest is None and has_metadata:
        raise InputError(f"{folder}: holds another TFDS dataset. Choose a new folder.")
    return manifest or {"format_version": prepared.FORMAT_VERSION, "splits": {}}


def _list_shards(images: int, folder: epath.Path, settings: Settings) -> list[_Shard]:
    starts = range(0, images, settings.shard_size)
    return [
        _Shard(
            images=range(start, min(start + settings.shard_size, images)),
            path=folder / f"{prepared.NAME}-{settings.split}.array_record-{number:05d}-of-{len(starts):05d}",
            receipt=folder / _RECEIPTS / f"{settings.split}-{number:05d}.json",
        )
        for number, start in enumerate(starts)
    ]


def _unwritten(shards: list[_Shard]) -> list[_Shard]:
    files = KnownFiles()
    return [shard for shard in shards if not (shard.receipt in files and shard.path in files)]


def _write_shard(shard: _Shard, maker: EntryMaker, skips: SkipReport) -> None:
    images = 0
    with skips.recording() as skipped, shard_writer(shard.path) as write:
        for entry in maker.entries(shard.images):
            if isinstance(entry, LeftOut):
                skips.add(*entry)
            else:
                write(entry)
                images += 1
    write_json(shard.receipt, _Receipt(images=images, skipped=sorted(skipped)))


def _finish_split(folder: epath.Path, split: str, description: dict[str, Any]) -> None:
    manifest = _read_or_start_manifest(folder)
    manifest["splits"][split] = description
    write_json(folder / prepared.MANIFEST, manifest)
    _write_tfds_metadata(folder, manifest["splits"])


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
