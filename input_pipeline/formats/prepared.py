"""The format of a prepared dataset: TFDS features, and a manifest beside TFDS's own files."""

import zlib
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.proto import tf_example_pb2

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.segmentations import Pixels
from flexrel_jax.input_pipeline.masks import FILLED, MASK_CELLS, Mask
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.files import read_versioned_json

FORMAT_VERSION = 1
NAME = "flexrel"
MANIFEST = "flexrel.json"
_MASKS = "regions/mask"  # only in an entry that has a mask. It is not among the features, so TFDS passes over it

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
    """Reads what `flexrel prepare` noted about each split. A stock TFDS dataset has no manifest."""
    path = folder / MANIFEST
    return read_versioned_json(path, FORMAT_VERSION) if path.exists() else None


def serialize(record: Record, image_file: bytes) -> bytes:
    """Encodes a record, with the content of its image file, as one entry of a shard."""
    example = {
        "image": image_file,
        "image/id": record.image_id,
        "image/apply_exif": record.apply_exif,
        "regions": {
            "bbox": [tfds.features.BBox(*box) for box in box_ops.to_yxyx(record.boxes).tolist()],
            "text": [text.encode(errors="replace") for text in record.texts],
            "style": record.styles.tolist(),
        },
    }
    # Protobuf orders a map's keys differently in each process, unless it is told not to.
    message = tf_example_pb2.Example.FromString(FEATURES.serialize_example(example))
    if record.masks:
        encoded = [zlib.compress(mask.cells().tobytes()) if mask else b"" for mask in record.masks]
        message.features.feature[_MASKS].bytes_list.value.extend(encoded)
    return message.SerializeToString(deterministic=True)


def as_bytes(value: Any) -> bytes:
    """Unwraps a string that TFDS gave as an array with no dimensions."""
    return value.item() if isinstance(value, np.ndarray) else value


def as_text(value: bytes | str) -> str:
    """Decodes a text, which TFDS gives as bytes or as str depending on the file format."""
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def to_record(example: dict[str, Any], entry: bytes) -> Record:
    """Turns an entry back into a record. `example` is what TFDS has parsed of it."""
    regions = example["regions"]
    return Record(
        image_id=as_text(as_bytes(example["image/id"])),
        image=as_bytes(example["image"]),
        boxes=box_ops.from_yxyx(regions["bbox"]),
        texts=[as_text(text) for text in regions["text"]],
        styles=np.asarray(regions["style"], np.int8),
        apply_exif=bool(example["image/apply_exif"]),
        masks=_masks(entry),
    )


def _masks(entry: bytes) -> list[Mask | None]:
    if _MASKS.encode() not in entry:  # which spares most entries a second parse
        return []
    encoded = tf_example_pb2.Example.FromString(entry).features.feature[_MASKS].bytes_list.value
    return [_mask(cells) if cells else None for cells in encoded]


def _mask(encoded: bytes) -> Mask:
    cells = np.frombuffer(zlib.decompress(encoded), np.uint8).reshape(MASK_CELLS, MASK_CELLS)
    return Mask(Pixels(cells / FILLED), frame=(MASK_CELLS, MASK_CELLS), window=box_ops.WHOLE_IMAGE)
