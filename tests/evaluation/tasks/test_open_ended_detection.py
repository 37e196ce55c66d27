import numpy as np
import pytest

from flexrel_jax.evaluation.tasks.open_ended_detection import best_similarity
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pretrained.owl.detector import Found
from tests.support.datasets import write_json
from tests.support.models import EMBEDDER, SCENES

HELD_OUT = DrawnScenes(SourceConfig(split="val", max_images=8), SkipReport())


class FirstShapeDetector:
    """Gives the true box of a scene's first shape, whatever it is asked for."""

    def __init__(self, name):
        self._found = {}
        for record in HELD_OUT:
            self._found[open_image(record).tobytes()] = Found(record.of_style(Style.LABEL).boxes[:1], np.ones(1))

    def prepare(self, image):
        return self._found[image.tobytes()]

    def propose(self, prepared, most):
        return prepared

    def find(self, images, names, most):
        return [[prepared] * len(image_names) for prepared, image_names in zip(images, names, strict=True)]


def test_recall_counts_the_regions_whose_box_and_text_are_found(evaluate, model, monkeypatch, tmp_path):
    monkeypatch.setattr("flexrel_jax.evaluation.subject.Detector", FirstShapeDetector)
    names = {record.image_id: record.of_style(Style.LABEL).texts[:1] for record in HELD_OUT}
    names_flag = f"--config.eval.object_names={write_json(tmp_path / 'names.json', names)}"
    scores = evaluate(names_flag, tasks="open_ended_detection").results["open_ended_detection"]

    expected = {}
    for record in HELD_OUT:
        image = open_image(record)
        first_box = record.of_style(Style.LABEL).boxes[0]
        captions = model.caption(image, first_box * (image.size * 2), length=[1, 2, 4, 6])
        written = {"": [caption.caption for caption in captions], "_describe_then_localize": names[record.image_id]}
        regions = record.where(record.styles != Style.ANONYMOUS)
        for box, text in zip(regions.boxes, regions.texts, strict=True):
            size = "small" if (box[2] - box[0]) * image.width < 32 else "medium"  # the boxes are squares
            for suffix, texts in written.items():
                similarity = (model.embed_text(list(texts)) @ model.embed_text(text)).max()
                found = (box == first_box).all() and similarity >= 0.5
                expected.setdefault(f"recall{suffix}", []).append(found)
                expected.setdefault(f"recall_{size}{suffix}", []).append(found)
    assert scores == pytest.approx({name: np.mean(found) for name, found in expected.items()})
    assert scores["recall"] > 0.1 and scores["recall_describe_then_localize"] > 0


@pytest.mark.quick
def test_a_region_is_found_only_by_a_box_that_overlaps_it():
    truth = Record("1", "", np.array([[0, 0, 1, 0.5]]), ("red circle",), SCENES[0].styles[1:2])
    best = best_similarity(truth, np.array([[0, 0, 0.55, 0.5], [0, 0.5, 1, 1]]), ["red circle"] * 2, EMBEDDER)
    np.testing.assert_allclose(best, [[1] * 5 + [-1] * 4], atol=1e-6)
