"""Gathers the texts that the phrase rules give for one image into a record."""

from collections.abc import Collection, Iterable

import numpy as np

from flexrel_jax.input_pipeline.records import Record, Style, clean_record
from flexrel_jax.input_pipeline.support.errors import unknown_name
from flexrel_jax.input_pipeline.support.skips import SkipReport

Box = tuple[float, ...]


def chosen_texts(annotations: tuple[str, ...], known: tuple[str, ...], dataset: str) -> tuple[str, ...]:
    """Checks the kinds of text that a source's config asks for. Naming none takes them all."""
    for name in annotations:
        if name not in known:
            raise unknown_name(f"{dataset} annotation", name, known)
    return annotations or known


class Regions:
    """Holds each distinct text of a box once, in the order in which they came, and only of the chosen kinds."""

    def __init__(self, chosen_kinds: Collection[str]) -> None:
        self._chosen_kinds = chosen_kinds
        self._regions: dict[tuple[Box, str, Style], None] = {}

    def add(self, kind: str, box: Box, texts: Iterable[str], style: Style = Style.CAPTION) -> None:
        if kind in self._chosen_kinds:
            for text in texts:
                self._regions[box, text, style] = None

    def as_record(self, image_id: str, image: str | bytes, skips: SkipReport) -> Record:
        boxes = np.array([box for box, _, _ in self._regions]).reshape(-1, 4)
        texts = [text for _, text, _ in self._regions]
        styles = [style for _, _, style in self._regions]
        return clean_record(image_id, image, boxes, texts, styles, skips)
