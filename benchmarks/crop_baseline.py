"""Scores the untouched SmolVLM on each box's crop, with FlexRel's own tasks, as a baseline for a model built on it.

python -m benchmarks.crop_baseline --config flexrel_256m:data_dir=DIR,on=objects [--config.data.eval.max_images=20]
"""

import argparse
import copy
import json
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from PIL import Image

from benchmarks import crop_and_caption
from benchmarks.crop_and_caption import CropCaptioner
from flexrel_jax.cli import config_flags
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.evaluation.tasks.catalogue import set_up_tasks
from flexrel_jax.inference.prompts import Generation, Prompt
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

TASKS = ("region_classification", "region_captioning")
NAME_REQUEST = "What is this? Answer with its name only."
_CAPTION_TOKENS = 20

Boxes = Float[np.ndarray, "boxes 4"]


class CropPredictor:
    """Answers the tasks as `Predictor` does. Its scene is a list of images."""

    def __init__(self, name: str) -> None:
        self._captioner = CropCaptioner(name)
        self._model = self._captioner.model

    def generate(
        self, images: Sequence[Image.Image], boxes: Sequence[Boxes], prompts: Sequence[Prompt]
    ) -> list[list[list[Generation]]]:
        """One caption for each box. The untouched model cannot be asked for a length."""
        return [[[self._caption(crop)] for crop in _crops(*pair)] for pair in zip(images, boxes, strict=True)]

    def log_likelihood(
        self, images: Sequence[Image.Image], boxes: Sequence[Boxes], names: Sequence[str], style: Style
    ) -> list[Float[np.ndarray, "boxes names"]]:
        return [
            np.array([self._rank(crop, names) for crop in _crops(*pair)]) for pair in zip(images, boxes, strict=True)
        ]

    def _caption(self, crop: Image.Image) -> Generation:
        (answer,) = self._captioner.caption([crop], _CAPTION_TOKENS)
        sentence = answer.partition(".")[0].strip()
        return Generation(sentence, len(sentence.split()), log_prob=0, length_log_prob=0, tokens=0)

    def _rank(self, crop: Image.Image, names: Sequence[str]) -> Float[np.ndarray, " names"]:
        """The log-likelihood of each name as the answer, written as the model writes one: " Traffic light."."""
        question = self._model(**self._captioner.inputs([crop], NAME_REQUEST), use_cache=True, logits_to_keep=1)
        first_token = question.logits[0, -1].log_softmax(-1)
        answers = [
            self._captioner.processor.tokenizer.encode(f" {name.capitalize()}.", add_special_tokens=False)
            for name in names
        ]
        scores = np.zeros(len(names))
        for size in set(map(len, answers)):
            chosen = [number for number, answer in enumerate(answers) if len(answer) == size]
            tokens = torch.tensor([answers[number] for number in chosen], device=first_token.device)
            cache = copy.deepcopy(question.past_key_values)
            cache.batch_repeat_interleave(len(chosen))
            log_probs = self._model(input_ids=tokens[:, :-1], past_key_values=cache).logits.log_softmax(-1)
            later_tokens = log_probs.gather(-1, tokens[:, 1:, None]).sum((1, 2))
            scores[chosen] = (first_token[tokens[:, 0]] + later_tokens).float().cpu().numpy()
        return scores


def _crops(image: Image.Image, boxes: Boxes) -> Iterator[Image.Image]:
    for box in box_ops.to_pixels(boxes, *image.size).tolist():
        yield crop_and_caption.crop(image, box)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    config_flags.add_config(parser)
    parser.set_defaults(parser=parser)
    args, rest = parser.parse_known_args()
    config = ConfigFile(args.config).load(config_flags.parse_overrides(rest, args))
    skips = SkipReport()
    source = open_source(config.data.eval, skips)
    subject: Any = types.SimpleNamespace(predictor=CropPredictor(config.model.backbone.name))
    torch.set_grad_enabled(False)

    results = {}
    for name, task in set_up_tasks(config, source, skips).items():
        if name not in TASKS:
            continue
        predictions = []
        for index in progress(range(len(source)), name, "images"):
            scene: Any = [open_image(source[index])]
            (prediction,) = task.predict(subject, scene, [source[index]])
            if prediction:
                predictions.append({"index": index, **prediction})
        results[name] = task.score(subject, predictions).estimates
    skips.log()
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
