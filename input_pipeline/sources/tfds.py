"""TFDS datasets on disk: ours from `flexrel prepare`, and the stock `coco` and `coco_captions`."""

import bisect
import functools
import hashlib
import itertools
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from google.protobuf.message import DecodeError

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats import prepared
from flexrel_jax.input_pipeline.formats.shards import ArrayRecordShard, DamagedShard, TFRecordShard
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import FINGERPRINT_LENGTH, Source, SourceConfig
from flexrel_jax.input_pipeline.support.bucket_errors import reaching_buckets
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import existing_folder, is_remote
from flexrel_jax.input_pipeline.support.local_copies import LocalCopies
from flexrel_jax.input_pipeline.support.skips import SkipReport

_OPEN_SHARDS = 128  # each holds its index in memory, so the number must not follow the dataset's size
_OPEN_COPIES = 16  # fewer, as an open copy keeps its room on the disk
_SPLIT_ALIASES = {"val": "validation", "validation": "val"}  # `coco` says one, and `coco_captions` the other


class TfdsSource(Source):
    """Reads one split of a TFDS folder. Shards in a bucket are read from copies on this host's disk."""

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        self._folder = _version_folder(existing_folder(config.path, "TFDS folder"))
        self._skips = skips
        manifest = prepared.read_manifest(self._folder)
        self._builder = _open_builder(self._folder)
        info = self._builder.info
        self._split = _find_split(config.split, list(info.splits), self._folder)
        self.name = f"{self._folder} ({self._split})"

        self._shards = info.splits[self._split].file_instructions
        if not self._shards:
            raise InputError(f"{self.name}: the dataset is empty.")
        self._shard_ends = list(itertools.accumulate(shard.examples_in_shard for shard in self._shards))
        total = self._shard_ends[-1]
        self._size = min(total, config.max_images or total)
        self._copies = LocalCopies()
        kind = ArrayRecordShard if info.file_format == tfds.core.FileFormat.ARRAY_RECORD else TFRecordShard
        most_open = _OPEN_COPIES if is_remote(self._folder) else _OPEN_SHARDS
        self._opened: Any = functools.lru_cache(most_open)(functools.partial(self._copies.open, open_file=kind))

        self._is_prepared = bool(manifest)
        if manifest:
            self._describe_prepared(manifest["splits"][self._split])
        elif _is_stock_coco(info.features):
            self._describe_stock_coco()
        else:
            features = ", ".join(info.features)
            raise InputError(
                f"{self._folder}: is not coco, coco_captions or from `flexrel prepare`. It has: {features}."
            )

    def _describe_prepared(self, split: dict[str, Any]) -> None:
        """Takes on the class names, styles and fingerprint of the source that the split was prepared from."""
        self.class_names = tuple(split["class_names"])
        self.styles = frozenset(map(Style, split["styles"]))
        self.fingerprint = split["fingerprint"]
        if image_size := split.get("image_size"):
            self.fingerprint += f"-{image_size}px"

    def _describe_stock_coco(self) -> None:
        info = self._builder.info
        self.class_names = tuple(info.features["objects"]["label"].names)
        self.styles = frozenset({Style.LABEL, Style.CAPTION} if "captions" in info.features else {Style.LABEL})
        identity = f"{info.full_name} {self._shard_ends}"
        self.fingerprint = hashlib.sha256(identity.encode()).hexdigest()[:FINGERPRINT_LENGTH]

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> Record:
        path, number = self._place_of(index)
        try:
            entry = self._opened(path)[number]
            example = self._builder.info.features.deserialize_example_np(entry, decoders=_keep_image_encoded())
        except FileNotFoundError as error:
            raise InputError(f"{path}: the shard is missing.") from error
        except (DamagedShard, DecodeError) as error:
            raise InputError(f"{path}: the shard is damaged: {error}") from error
        return prepared.to_record(example, entry) if self._is_prepared else self._from_stock_coco(example)

    def fetch_soon(self, index: int) -> None:
        path, _ = self._place_of(index)
        self._copies.fetch_soon(path)

    def _place_of(self, index: int) -> tuple[str, int]:
        """Finds a record's shard, and its number there."""
        shard_number = bisect.bisect_right(self._shard_ends, index)
        shard = self._shards[shard_number]
        shard_start = self._shard_ends[shard_number] - shard.examples_in_shard
        return shard.filename, index - shard_start

    def _from_stock_coco(self, example: dict[str, Any]) -> Record:
        image_id = str(example["image/id"])
        objects = example["objects"]
        is_crowd = np.asarray(objects["is_crowd"], bool)
        for index in np.flatnonzero(is_crowd):
            self._skips.add("crowd box", f"image {image_id}, object {index}")
        object_boxes = box_ops.from_yxyx(objects["bbox"])[~is_crowd]
        class_numbers = np.asarray(objects["label"])[~is_crowd]
        labels = [self.class_names[number] for number in class_numbers]

        encoded_captions = example["captions"]["text"] if "captions" in example else []
        captions = [prepared.as_text(caption) for caption in encoded_captions]
        caption_boxes = np.tile(box_ops.WHOLE_IMAGE, (len(captions), 1))
        return clean_record(
            image_id=image_id,
            image=prepared.as_bytes(example["image"]),
            boxes=np.concatenate([object_boxes, caption_boxes]),
            texts=labels + captions,
            styles=[Style.LABEL] * len(labels) + [Style.CAPTION] * len(captions),
            skips=self._skips,
        )


def _version_folder(folder: epath.Path) -> epath.Path:
    """Finds the dataset: the folder itself, or the newest version below it."""
    if (folder / "dataset_info.json").exists():
        return folder
    subfolders = [path.parent for path in folder.glob("*/dataset_info.json")]
    versions = [path for path in subfolders if tfds.core.Version.is_valid(path.name)]
    if versions:
        return max(versions, key=lambda path: tfds.core.Version(path.name))
    unfinished = (folder / prepared.MANIFEST).exists()
    hint = "Run `flexrel prepare` again to finish it" if unfinished else "Name a folder such as coco/2017/1.1.0"
    raise InputError(f"{folder}: has no dataset_info.json, so it is not a TFDS dataset. {hint}.")


def _open_builder(folder: epath.Path) -> tfds.core.DatasetBuilder:
    try:
        with reaching_buckets():
            return tfds.builder_from_directory(folder)
    except InputError:
        raise
    except Exception as error:  # TFDS and protobuf raise many types
        first_line = str(error).strip().splitlines()[0]
        raise InputError(f"{folder}: TFDS cannot open it: {first_line}") from error


def _find_split(name: str, splits: list[str], folder: epath.Path) -> str:
    if name in splits:
        return name
    if _SPLIT_ALIASES.get(name) in splits:
        return _SPLIT_ALIASES[name]
    raise InputError(f"{folder}: {unknown_name('split', name, splits)}")


def _is_stock_coco(features: tfds.features.FeaturesDict) -> bool:
    if not {"image", "image/id", "objects"} <= features.keys():
        return False
    object_fields = features["objects"].keys()
    return "label" in object_fields


def _keep_image_encoded() -> dict[str, Any]:
    """Makes the decoders that leave an image as its file's bytes, so that every source is decoded the same way."""
    return {"image": tfds.decode.SkipDecoding()}
