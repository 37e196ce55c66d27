"""How often the paper's prefix "The color is" is followed by the colour that a box's captions give it."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Example, Prediction, Scores
from flexrel_jax.inference.prompts import caption_prompts
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.phrase_chunker import parse_caption
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind
from flexrel_jax.input_pipeline.sources.phrase_words import COLOURS
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked


def colours_named(caption: str) -> set[str]:
    """Finds the colours that a caption gives its own thing, if it is one noun phrase such as "a pink dress".

    A longer caption may give the colour of something else, and that of "a white man" is not the colour of his box.
    """
    pieces = parse_caption(caption)
    noun = pieces[0].noun if len(pieces) == 1 else None
    if noun is None or noun.kind == Kind.PERSON or "'" in caption:
        return set()
    return set(_words(" ".join(noun.words[:-1]))) & COLOURS


def coloured_boxes(record: Record) -> dict[tuple[float, ...], str]:
    """Finds the boxes whose captions, taken together, name exactly one colour."""
    captions = record.of_style(Style.CAPTION)
    colours_by_box: dict[tuple[float, ...], set[str]] = collections.defaultdict(set)
    for box, text in zip(captions.boxes.tolist(), captions.texts, strict=True):
        colours_by_box[tuple(box)] |= colours_named(text)
    colours_by_box.pop(WHOLE_IMAGE, None)
    return {box: min(colours) for box, colours in colours_by_box.items() if len(colours) == 1}


def _words(text: str) -> list[str]:
    return ["gray" if word == "grey" else word for word in re.findall("[a-z]+", text.lower())]


class ColourNaming(EvaluationTask):
    """Asks for each box's colour as `Model.caption(attribute="colour")` does."""

    protocol = (
        "'The color is' and one forced word, on boxes other than people whose noun phrases name exactly one colour. "
        "Grey is gray. accuracy_commonest is the score of always answering the commonest of those colours."
    )

    def set_up(self) -> None:
        self.require(Style.CAPTION, "captions")

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        wanted = [coloured_boxes(record) for record in records]
        if not any(wanted):
            return [None] * len(records)
        boxes = [np.reshape(list(colours), (-1, 4)) for colours in wanted]
        prompts = caption_prompts(lengths=[None], prefixes=[], attributes=["colour"])
        by_image = subject.predictor.generate(scene, boxes, prompts, exact=True)

        predictions: list[Prediction | None] = []
        for colours, by_box in zip(wanted, by_image, strict=True):
            answers = [caption.text.split()[-1] for (caption,) in by_box]
            prediction = {"boxes": list(map(list, colours)), "colours": list(colours.values()), "answers": answers}
            predictions.append(prediction if colours else None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        counts = collections.Counter(colour for prediction in predictions for colour in prediction["colours"])
        ((commonest, _),) = counts.most_common(1)
        sums = {
            "accuracy": [_count_right(prediction) for prediction in predictions],
            "accuracy_commonest": [prediction["colours"].count(commonest) for prediction in predictions],
        }
        boxes_by_image = [len(prediction["colours"]) for prediction in predictions]
        return Scores(mean_estimates(sums, boxes_by_image), list(map(_example, predictions)))


def _count_right(prediction: Prediction) -> int:
    pairs = zip(prediction["answers"], prediction["colours"], strict=True)
    return sum(_words(answer) == [colour] for answer, colour in pairs)


def _example(prediction: Prediction) -> Example:
    regions = []
    for box, answer, colour in zip(prediction["boxes"], prediction["answers"], prediction["colours"], strict=True):
        regions.append(Marked(box, [answer, f"Truth: {colour}"]))
    return Example(prediction["index"], _count_right(prediction) / len(regions), regions)
