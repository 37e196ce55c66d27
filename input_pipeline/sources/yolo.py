"""YOLO folders: a text file of boxes for each image, and the class names in `data.yaml`."""

import itertools
from collections.abc import Iterator

import numpy as np
import yaml
from etils import epath

from flexrel_jax.input_pipeline.formats.images import list_images
from flexrel_jax.input_pipeline.formats.tables import text_lines
from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.support.files import existing_folder, read_bytes
from flexrel_jax.input_pipeline.support.skips import SkipReport


def read_yolo(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads `images/SPLIT` and `labels/SPLIT`, in the order of the images' paths."""
    root = existing_folder(config.path, "YOLO folder")
    listed = yaml.safe_load(read_bytes(root / "data.yaml"))["names"]
    names = listed if isinstance(listed, dict) else dict(enumerate(listed))
    records = itertools.islice(_records(root, config.split, names, skips), config.max_images or None)
    return InMemorySource(f"{root} ({config.split})", list(records), list(names.values()))


def _records(root: epath.Path, split: str, names: dict[int, str], skips: SkipReport) -> Iterator[Record]:
    for image in list_images(existing_folder(root / "images" / split, "image folder")):
        name = image.relative_to(root / "images")
        rows = [line.split() for line in text_lines((root / "labels" / name).with_suffix(".txt")) if line.strip()]
        numbers = np.array([row[1:] for row in rows], np.float64).reshape(-1, 4)
        centres = numbers[:, :2]
        half_sizes = numbers[:, 2:] / 2
        boxes = np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)
        texts = [names[int(row[0])] for row in rows]
        styles = [Style.LABEL] * len(texts)
        record = clean_record(str(image.relative_to(root)), str(image), boxes, texts, styles, skips, apply_exif=True)
        if record.texts:
            yield record
        else:
            skips.add("image with no usable region", str(name))
