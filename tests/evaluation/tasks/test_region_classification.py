from types import SimpleNamespace

import numpy as np
import pytest

from flexrel_jax.config.schema import Config
from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.tasks.region_classification import SampledClassification
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport

HELD_OUT = DrawnScenes(SourceConfig(split="val", max_images=8), SkipReport())


def test_top1_is_the_share_of_boxes_whose_likeliest_name_is_right(evaluate, model):
    scores = evaluate(tasks="region_classification").results["region_classification"]
    right = []
    for record in HELD_OUT:
        shapes = record.of_style(Style.LABEL)
        image = open_image(record)
        likelihoods = model.score(image, HELD_OUT.class_names, shapes.boxes * (image.size * 2), style="label")
        guesses = np.take(HELD_OUT.class_names, likelihoods.argmax(axis=1))
        right += list(guesses == shapes.texts)
    assert scores["top1"] == pytest.approx(np.mean(right))


@pytest.mark.quick
def test_sampled_captions_vote_by_their_mean_embedding(monkeypatch):
    def embed(texts):
        """Counts each class's name in a text."""
        return unit(np.array([[text.count(name) for name in HELD_OUT.class_names] for text in texts], float))

    tower = SimpleNamespace(embed=embed)
    monkeypatch.setattr("flexrel_jax.evaluation.tasks.region_classification.load_text_tower", lambda *_: tower)
    circle = HELD_OUT.class_names.index("circle")
    square = HELD_OUT.class_names.index("square")
    boxes = [
        (circle, ["square", "circle", "red circle", "a circle"]),
        (circle, ["square", "square", "square", "circle"]),  # wrong, and ranked among the squares
        (circle, ["circle", "circle", "circle", "circle"]),
        (square, ["square", "square", "circle", "red"]),
    ]
    predictions = [
        {"index": index, "boxes": [[0, 0, 1, 1]], "labels": [label], "evidence": [samples]}
        for index, (label, samples) in enumerate(boxes)
    ]
    estimates = SampledClassification(Config(), HELD_OUT, SkipReport()).score(None, predictions).estimates
    expected = {"top1": 3 / 4, "mean_class": (2 / 3 + 1) / 2, "map": ((1 + 1 + 3 / 4) / 3 + 1 / 2) / 2}
    assert {name: estimate.value for name, estimate in estimates.items()} == pytest.approx(expected)
