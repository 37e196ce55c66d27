"""How often every word of a caption is true, on drawn scenes, where that can be checked exactly."""

from collections.abc import Sequence

import numpy as np

from flexrel_jax.evaluation.metrics.bootstrap import mean_estimates
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Example, NotApplicable, Prediction, Scores
from flexrel_jax.inference.prompts import Prompt
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.scene_truth import Verdict, figures_of, judge
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pictures.drawing import Marked

_LENGTHS = range(1, 9)


class CaptionTruth(EvaluationTask):
    """Captions every figure at every length, and checks each caption against what is drawn."""

    protocol = (
        "Every figure of a drawn scene is captioned at lengths 1 to 8 by greedy decoding. A caption is true if its "
        "shape, colour and size are the figure's, and any figure that it relates it to is there, in that relation. "
        "The other scores share out the false captions by the first thing that is wrong."
    )

    def set_up(self) -> None:
        if self.config.data.eval.kind != "scenes":
            raise NotApplicable("only drawn scenes can be checked word by word, so data.eval.kind must be scenes")

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        figures_by_image = [figures_of(record) for record in records]
        boxes = [np.array([figure.box for figure in figures]).reshape(-1, 4) for figures in figures_by_image]
        captions = subject.predictor.generate(scene, boxes, [Prompt(length) for length in _LENGTHS])

        predictions: list[Prediction | None] = []
        for figures, image_captions in zip(figures_by_image, captions, strict=True):
            judged = []
            for figure, own in zip(figures, image_captions, strict=True):
                texts = [caption.text for caption in own]
                verdicts = [judge(text, figure, figures) for text in texts]
                judged.append({"box": figure.box.tolist(), "captions": texts, "verdicts": verdicts})
            predictions.append({"figures": judged} if judged else None)
        return predictions

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        by_image = [np.array([figure["verdicts"] for figure in prediction["figures"]]) for prediction in predictions]
        sums = {kind.value: [(verdicts == kind).mean(axis=1).sum() for verdicts in by_image] for kind in Verdict}
        for length in _LENGTHS:
            sums[f"true_{length}"] = [(verdicts[:, length - 1] == Verdict.TRUE).sum() for verdicts in by_image]
        return Scores(mean_estimates(sums, counts=list(map(len, by_image))), list(map(_example, predictions)))


def _example(prediction: Prediction) -> Example:
    """Shows each figure's longest caption, with what is wrong with it."""
    regions = []
    for figure in prediction["figures"]:
        verdict = figure["verdicts"][-1].replace("_", " ")
        regions.append(Marked(figure["box"], [f"{figure['captions'][-1]} ({verdict})"]))
    quality = np.mean([figure["verdicts"][-1] == Verdict.TRUE for figure in prediction["figures"]])
    return Example(prediction["index"], float(quality), regions)
