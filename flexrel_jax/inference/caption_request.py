"""Checks the options of `Model.caption`, and says what the decoder is to write for each box."""

import math
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.predictor import Boxes, Predictor
from flexrel_jax.inference.prompts import Generation, Sampling, caption_prompts, next_power_of_two
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.models.prefixes import Scene

MAX_SAMPLES = 64
MAX_BEAMS = 16
MAX_CAPTIONS_PER_BOX = 1024  # from all its lengths, prefixes, samples and beams

Lengths = int | Sequence[int]
Texts = str | Sequence[str]


class CaptionOptions(TypedDict, total=False):
    length: Lengths | None
    prefix: Texts
    attribute: Texts
    exact: bool
    style: str
    top_p: float | None
    seed: int
    zoom: bool
    samples: int
    temperature: float | None
    beams: int


class CaptionRequest:
    """What is asked of every box. `Model.caption` describes the arguments."""

    def __init__(
        self,
        length: Lengths | None,
        prefix: Texts,
        attribute: Texts,
        exact: bool,
        style: str,
        top_p: float | None,
        seed: int,
        samples: int,
        temperature: float | None,
        beams: int,
    ) -> None:
        lengths = listed(length) or [None]
        if not all(words is None or isinstance(words, int | np.integer) for words in lengths):
            raise InputError(f"A length is a whole number of words, not {length!r}.")
        _check_count("samples", samples, MAX_SAMPLES)
        _check_count("beams", beams, MAX_BEAMS)
        attributes = listed(attribute)
        self._prompts = caption_prompts(lengths, [text for text in listed(prefix) if text], attributes)
        self._style = as_style(style)
        self._exact = exact or bool(attributes)
        self._samples = samples
        self._beams = beams
        self._sampling = _sampling(top_p, temperature, seed, samples, beams)
        sequences = len(self._prompts) * max(samples, beams)
        if sequences > MAX_CAPTIONS_PER_BOX:
            raise InputError(
                f"That is {sequences:,} captions or beams for a box, and the limit is {MAX_CAPTIONS_PER_BOX:,}."
            )

    def write(self, predictor: Predictor, scene: Scene, boxes: Boxes) -> list[list[list[Generation]]]:
        """Gives the texts by image and box. A box has each prompt's samples in turn."""
        draws = self._samples if self._sampling else 1
        prompts = [prompt for prompt in self._prompts for _ in range(draws)]
        padding = prompts[:1] * (next_power_of_two(len(prompts)) - len(prompts))  # so that fewer shapes compile
        by_image = predictor.generate(
            scene, boxes, prompts + padding, self._style, self._sampling, self._exact, self._beams
        )

        def wanted(generations: list[Generation]) -> list[Generation]:
            asked_for = generations[: len(prompts) * self._beams]
            return [text for place, text in enumerate(asked_for) if place % self._beams < self._samples]

        return [list(map(wanted, by_box)) for by_box in by_image]


def as_caption(box: np.ndarray, generation: Generation) -> Caption:
    score = math.exp(generation.log_prob / max(generation.tokens, 1))
    return Caption(tuple(box.tolist()), generation.length, generation.text, score)


def as_style(name: str) -> Style:
    if name.upper() not in Style.__members__:
        raise unknown_name("style", name, [style.name.lower() for style in Style])
    return Style[name.upper()]


def listed(value: Any) -> list[Any]:
    """One value or several, as a list."""
    return [value] if value is None or np.isscalar(value) else list(value)


def _check_count(name: str, count: Any, most: int) -> None:
    if not (isinstance(count, int | np.integer) and 1 <= count <= most):
        raise InputError(f"{name} is a whole number from 1 to {most}, not {count!r}.")


def _sampling(top_p: float | None, temperature: float | None, seed: int, samples: int, beams: int) -> Sampling | None:
    settings = {name: value for name, value in (("top_p", top_p), ("temperature", temperature)) if value is not None}
    if beams == 1:
        return Sampling(seed=seed, **settings) if settings or samples > 1 else None
    if settings:
        raise InputError("Beam search draws nothing at random, so it takes neither top_p nor temperature.")
    if samples > beams:
        raise InputError(f"{beams} beams give at most {beams} captions, not {samples}.")
    return None
