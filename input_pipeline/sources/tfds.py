"""TFDS datasets on disk: ours from `flexrel prepare`, and the stock `coco` and `coco_captions`."""

import bisect
import functools
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from etils import epath

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats import prepared
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import existing_folder
from flexrel_jax.input_pipeline.support.skips import SkipReport

_OPEN_SHARDS = 128  # each holds its index in memory, so the number must not follow the dataset's size
_SPLIT_ALIASES = {"val": "validation", "validation": "val"}  # `coco` says one, and `coco_captions` the other


def _version_folder(folder: epath.Path) -> epath.Path:
    """The folder itself, or the newest version below it."""
    if (folder / "dataset_info.json").exists():
        return folder
    versions = [
        path.parent for path in folder.glob("*/dataset_info.json") if tfds.core.Version.is_valid(path.parent.name)
    ]
    if versions:
        return max(versions, key=lambda path: tfds.core.Version(path.name))
    unfinished = (folder / prepared.MANIFEST).exists()
    hint = "Run `flexrel prepare` again to finish it" if unfinished else "Name a folder such as coco/2017/1.1.0"
    raise InputError(f"{folder}: has no dataset_info.json, so it is not a TFDS dataset. {hint}.")


def _open_shard(path: str) -> ArrayRecordReader:
    reader = ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0", file_reader_buffer_size=1 << 15)
    if not reader.ok():
        raise InputError(f"{path}: the shard is missing or damaged.")
    return reader


class TfdsSource(Source):
    """ArrayRecord shards have random access. TFRecord shards can only be read in order."""

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        folder = _version_folder(existing_folder(config.path, "TFDS folder"))
        manifest = prepared.read_manifest(folder)
        try:
            self._builder = tfds.builder_from_directory(folder)
        except Exception as error:  # TFDS and protobuf raise many types
            raise InputError(f"{folder}: TFDS cannot open it: {str(error).strip().splitlines()[0]}") from error
        splits, features = self._builder.info.splits, self._builder.info.features
        self._split = config.split if config.split in splits else _SPLIT_ALIASES.get(config.split, "")
        if self._split not in splits:
            raise InputError(f"{folder}: {unknown_name('split', config.split, list(splits))}")
        self.name, self._folder, self._skips = f"{folder} ({self._split})", folder, skips
        self._shards = splits[self._split].file_instructions
        self._ends = list(itertools.accumulate(shard.examples_in_shard for shard in self._shards))
        if not self._ends:
            raise InputError(f"{self.name}: the dataset is empty.")
        self._size = min(self._ends[-1], config.max_images or self._ends[-1])
        self._shard = functools.lru_cache(_OPEN_SHARDS)(_open_shard)
        self._random_access = self._builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD

        if manifest:
            about = manifest["splits"][self._split]
            self.class_names, self.styles = tuple(about["class_names"]), frozenset(map(Style, about["styles"]))
            self.fingerprint, self._to_record = about["fingerprint"], prepared.to_record
        elif {"image", "image/id", "objects"} <= features.keys() and "label" in features["objects"].keys():  # noqa: SIM118
            self.class_names = tuple(features["objects"]["label"].names)
            self.styles = frozenset({Style.LABEL, Style.CAPTION} if "captions" in features else {Style.LABEL})
            self.fingerprint = hashlib.sha256(f"{self._builder.info.full_name} {self._ends}".encode()).hexdigest()[:16]
            self._to_record = self._from_stock_coco
        else:
            raise InputError(
                f"{folder}: is not coco, coco_captions or from `flexrel prepare`. It has: {', '.join(features)}."
            )

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Record:
        if not self._random_access:
            raise InputError(
                f"{self.name}: is in TFRecord files, and training needs random access. Convert it once:\n"
                f"  flexrel prepare --kind tfds --path {self._folder} --split {self._split} --output NEW_FOLDER"
            )
        number = bisect.bisect_right(self._ends, index)
        shard = self._shards[number]
        try:
            (serialized,) = self._shard(shard.filename).read([index - self._ends[number] + shard.examples_in_shard])
        except RuntimeError as error:
            raise InputError(f"{shard.filename}: the shard is damaged: {error}") from error
        decoders = {"image": tfds.decode.SkipDecoding()}
        return self._to_record(self._builder.info.features.deserialize_example_np(serialized, decoders=decoders))

    def scan(self, start: int, stop: int) -> Iterator[Record]:
        if self._random_access or start == stop:
            return super().scan(start, stop)
        in_file_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        dataset = self._builder.as_dataset(
            f"{self._split}[{start}:{stop}]", decoders={"image": tfds.decode.SkipDecoding()}, read_config=in_file_order
        )
        return map(self._to_record, dataset.as_numpy_iterator())

    def _from_stock_coco(self, example: dict[str, Any]) -> Record:
        image_id, objects = str(example["image/id"]), example["objects"]
        crowd = np.asarray(objects["is_crowd"], bool)
        for index in np.flatnonzero(crowd):
            self._skips.add("crowd box", f"image {image_id}, object {index}")
        labels = [self.class_names[label] for label in np.asarray(objects["label"])[~crowd]]
        captions = prepared.as_texts(example["captions"]["text"]) if "captions" in example else []
        whole = np.tile(box_ops.WHOLE_IMAGE, (len(captions), 1))
        return clean_record(
            image_id,
            prepared.as_bytes(example["image"]),
            np.concatenate([box_ops.from_yxyx(objects["bbox"])[~crowd], whole]),
            labels + captions,
            [Style.LABEL] * len(labels) + [Style.CAPTION] * len(captions),
            self._skips,
        )
