"""The format of a prepared dataset: TFDS features, and a manifest beside TFDS's own files."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.files import read_versioned_json

FORMAT_VERSION = 1
NAME = "flexrel"
MANIFEST = "flexrel.json"

FEATURES = tfds.features.FeaturesDict(
    {
        # The file's own bytes, in any format: re-encoding would change the pixels.
        "image": tfds.features.Tensor(shape=(), dtype=np.object_),
        "image/id": tfds.features.Text(),
        "image/apply_exif": np.bool_,
        "regions": tfds.features.Sequence(
            {
                "bbox": tfds.features.BBoxFeature(),
                "text": tfds.features.Text(),
                "style": tfds.features.ClassLabel(names=[style.name.lower() for style in Style]),
            }
        ),
    }
)


def read_manifest(folder: epath.Path) -> dict[str, Any] | None:
    return read_versioned_json(folder / MANIFEST, FORMAT_VERSION) if (folder / MANIFEST).exists() else None


def serialize(record: Record, image_file: bytes) -> bytes:
    regions = {
        "bbox": [tfds.features.BBox(*box) for box in box_ops.to_yxyx(record.boxes).tolist()],
        "text": [text.encode(errors="replace") for text in record.texts],
        "style": record.styles.tolist(),
    }
    example = {"image": image_file, "image/id": record.image_id, "image/apply_exif": record.apply_exif}
    return FEATURES.serialize_example({**example, "regions": regions})


def as_bytes(value: Any) -> bytes:
    return value.item() if isinstance(value, np.ndarray) else value


def as_texts(values: Iterable[bytes | str]) -> list[str]:
    """TFDS gives text as bytes or as str, depending on the file format."""
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


def to_record(example: dict[str, Any]) -> Record:
    regions = example["regions"]
    return Record(
        as_texts([as_bytes(example["image/id"])])[0],
        as_bytes(example["image"]),
        box_ops.from_yxyx(regions["bbox"]),
        tuple(as_texts(regions["text"])),
        np.asarray(regions["style"], np.int8),
        bool(example["image/apply_exif"]),
    )
