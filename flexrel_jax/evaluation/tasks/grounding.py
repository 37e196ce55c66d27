"""Picks, among an image's labelled boxes, the one that a phrase is about."""

import collections
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Example, NotApplicable, Prediction, Scores, image_rng
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.tokenizer import canonical, count_words
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked
from flexrel_jax.pretrained.owl.detector import Detector

_SAME_BOX_IOU = 0.5


class Questions:
    """An image's distinct boxes, and one phrase for each. Labels serve where it has no captions of boxes."""

    def __init__(self, record: Record) -> None:
        parts = record.where((record.boxes != box_ops.WHOLE_IMAGE).any(axis=1))
        parts = parts.of_style(Style.CAPTION if Style.CAPTION in parts.styles else Style.LABEL)
        texts_by_box = collections.defaultdict(list)
        for box, text in zip(map(tuple, parts.boxes.tolist()), map(canonical, parts.texts), strict=True):
            if 1 <= count_words(text) <= MAX_WORDS:
                texts_by_box[box].append(text)
        rng = image_rng(record)
        self._texts = list(texts_by_box.values())
        self.boxes: Float[np.ndarray, "boxes 4"] = np.reshape(list(texts_by_box), (-1, 4))
        self.phrases = list(dict.fromkeys(texts[rng.integers(len(texts))] for texts in self._texts))

    def right(self) -> Bool[np.ndarray, "boxes phrases"]:
        """A box is right if it has the phrase, or is nearly the same as one that has."""
        has_phrase = np.array([[phrase in texts for phrase in self.phrases] for texts in self._texts])
        return (box_ops.iou(self.boxes, self.boxes) >= _SAME_BOX_IOU) @ has_phrase


class Grounding(EvaluationTask):
    """Ranks boxes as `Model.find` does, beside chance, the largest box and a detector."""

    def set_up(self) -> None:
        if not self.source.styles & {Style.CAPTION, Style.LABEL}:
            raise NotApplicable("the data has no captions or labels")
        self.protocol = (
            "In each image with several labelled boxes, one random phrase of each box is looked for among them all. "
            f"A box is right at an IoU of {_SAME_BOX_IOU} with one that has the phrase. "
            f"The detector is {self.config.eval.detector}, on the same boxes."
        )

    def fetch_models(self) -> None:
        Detector(self.config.eval.detector)

    def settings(self) -> object:
        return self.config.eval.detector

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        return [self._predict_one(subject, scene, image, record) for image, record in enumerate(records)]

    def _predict_one(self, subject: Subject, scene: Scene, image: int, record: Record) -> Prediction | None:
        questions = Questions(record)
        if len(questions.boxes) < 2:
            return None
        only_this_image = [np.zeros((0, 4))] * image + [questions.boxes]
        ours = []
        for phrase in questions.phrases:
            fits = subject.predictor.fit(scene, only_this_image, phrase)[image]
            ours.append(int(np.argmax([fit.log_prob for fit in fits])))
        detector = subject.detector
        detected = detector.score_boxes(detector.prepare(open_image(record)), questions.phrases, questions.boxes)
        return {
            "boxes": questions.boxes.tolist(),
            "phrases": questions.phrases,
            "right": questions.right().T.tolist(),
            "ours": ours,
            "detector": detected.argmax(axis=0).tolist(),
        }

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        by_image = list(map(_count_right, predictions))
        counts = {system: np.array([one[system] for one in by_image]) for system in by_image[0]}
        ours = counts.pop("ours")
        sums = {"accuracy": ours}
        sums |= {f"accuracy_{system}": right for system, right in counts.items()}
        sums |= {f"gain_over_{system}": ours - right for system, right in counts.items()}
        phrases = [len(prediction["phrases"]) for prediction in predictions]
        return Scores(mean_estimates(sums, phrases), list(map(_example, predictions, ours / phrases)))


def _count_right(prediction: Prediction) -> dict[str, float]:
    """How many of an image's phrases each system gives a right box."""
    right = np.array(prediction["right"])
    phrases = np.arange(len(right))
    largest = box_ops.area(np.array(prediction["boxes"])).argmax()
    return {
        "ours": right[phrases, prediction["ours"]].sum(),
        "chance": right.mean(axis=1).sum(),
        "largest_box": right[:, largest].sum(),
        "detector": right[phrases, prediction["detector"]].sum(),
    }


def _example(prediction: Prediction, quality: float) -> Example:
    marked = []
    for phrase, chosen, right in zip(prediction["phrases"], prediction["ours"], prediction["right"], strict=True):
        marked.append(Marked(prediction["boxes"][chosen], [phrase if right[chosen] else f"{phrase} (wrong box)"]))
    return Example(prediction["index"], quality, marked)
