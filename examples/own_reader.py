"""Trains on a dataset in a layout of your own, through a reader that the config names by its import path.

    flexrel train --config examples/own_reader.py:data_dir=DIR --workdir runs/own_reader

DIR holds the folders `train` and `val`. Beside each `NAME.jpg` in them is a `NAME.txt`, with one object on each line:

    x0 y0 x1 y1 class name

The corners are in pixels.
"""

import pathlib
from collections.abc import Iterator

from ml_collections import ConfigDict
from PIL import Image

from flexrel_jax import Record, SkipReport, SourceConfig, Style, load_config, parse_options


def read(config: SourceConfig, skips: SkipReport, min_side: float = 0) -> Iterator[Record]:
    """Yields one record for each image. FlexRel then clips the boxes, and drops the empty ones."""
    for image_path in sorted(pathlib.Path(config.path, config.split).expanduser().glob("*.jpg")):
        try:
            yield _read_image(image_path, min_side, skips)
        except (OSError, ValueError) as error:
            skips.add("image with a missing or faulty file", f"{image_path}: {error}")


def _read_image(image_path: pathlib.Path, min_side: float, skips: SkipReport) -> Record:
    with Image.open(image_path) as image:
        width, height = image.size
    boxes = []
    names = []
    for line in image_path.with_suffix(".txt").read_text(encoding="utf-8-sig").splitlines():
        if not line.strip():
            continue
        *corners, name = line.split(maxsplit=4)
        x0, y0, x1, y1 = map(float, corners)
        if min(x1 - x0, y1 - y0) < min_side:
            skips.add("box under min_side", f"{image_path}: {line}")
        else:
            boxes.append([x0 / width, y0 / height, x1 / width, y1 / height])  # fractions of the image's size
            names.append(name)
    return Record(image_path.stem, image_path, boxes, names, Style.LABEL)


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(options, data_dir="")
    # The module `own_reader` is this file: a config's folder is importable. The options become keyword arguments.
    source = {"kind": "own_reader.read", "path": given.data_dir, "options": {"min_side": 4}}
    config = load_config("quickstart")
    config.data.train = {"objects": {**source, "split": "train"}}
    config.data.eval = {**source, "split": "val"}
    config.eval.tasks = ("region_classification",)
    return config
