"""Looks at a source before any long work: whether its images are there, its texts have words, and it is held out."""

import hashlib
import logging
import os
from collections.abc import Iterable

import regex

from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_image_file
from flexrel_jax.input_pipeline.frame_check import spread
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress

logger = logging.getLogger(__name__)

_SAMPLE_IMAGES = 64
_MOST_IMAGES_HASHED = 2000
_MOST_NAMES_COMPARED = 500_000
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{5}")


def check_sample(source: Source) -> None:
    """Refuses a source with none of its images, and warns of texts whose length cannot be counted."""
    records = [source[index] for index in spread(range(len(source)), _SAMPLE_IMAGES)]
    _require_an_image(source, records)
    texts = [text for record in records for text in record.texts]
    if unspaced := list(filter(_UNSPACED.search, texts)):
        logger.warning(
            "Warning: %s: %d of %d sampled texts are written without spaces, such as '%s'. A length counts the words "
            "between spaces, so put spaces between their words.",
            *(source.name, len(unspaced), len(texts), unspaced[0][:40]),
        )


def _require_an_image(source: Source, records: list[Record]) -> None:
    problems = []
    for record in records:
        try:
            read_image_file(record.image)
            return
        except UnreadableImage as error:
            problems.append(error)
    raise InputError(
        f"{source.name}: none of {len(records)} sampled images is there, such as {problems[0]}.\n"
        "Name the image folder with the source's `images` (--images). `flexrel inspect` tries a source on its own."
    )


def count_overlap(evaluation: Source, training: Source) -> int:
    """Counts the evaluation images that are seen to be training images too: by path, and in small sets by content."""
    if len(evaluation) + len(training) <= _MOST_IMAGES_HASHED:
        trained_on = set(_content_hashes(training))
        return sum(digest in trained_on for digest in _content_hashes(evaluation))
    if evaluation.fingerprint == training.fingerprint:
        return min(len(evaluation), len(training))
    trained_on = set(_paths(training))
    return sum(path in trained_on for path in _paths(evaluation)) if trained_on else 0


def _paths(source: Source) -> Iterable[str]:
    names = source.image_names() if len(source) <= _MOST_NAMES_COMPARED else None
    for name in progress(names or (), "Comparing with the evaluation data", "images"):
        if isinstance(name.image, str):
            yield os.path.normpath(name.image)


def _content_hashes(source: Source) -> Iterable[str]:
    for named in source.image_names() or source:
        try:
            yield hashlib.sha256(read_image_file(named.image)).hexdigest()
        except UnreadableImage:
            continue
