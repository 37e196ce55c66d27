"""Reads the mask that a command line names."""

from typing import Any

from flexrel_jax.input_pipeline.formats.images import read_as_stored
from flexrel_jax.input_pipeline.formats.segmentations import parse_segmentation
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, read_json


def read_mask(name: str) -> Any:
    """Reads a picture of a mask, a JSON file with a polygon or a run-length code, or a polygon's own numbers."""
    words = name.translate(str.maketrans(",[]()", "     ")).split()
    if all(word.lstrip("-").replace(".", "", 1).isdecimal() for word in words):
        content: Any = list(map(float, words))
    elif name.lower().endswith(".json"):
        content = read_json(as_path(name))
    else:
        return read_as_stored(str(as_path(name)))

    if isinstance(content, dict):
        content = content.get("segmentation", content)  # a whole annotation of COCO's
    try:
        return parse_segmentation(content)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
