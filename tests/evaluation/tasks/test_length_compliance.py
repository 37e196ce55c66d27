import numpy as np
import pytest

from flexrel_jax.evaluation.tasks.length_compliance import dangles
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport

HELD_OUT = DrawnScenes(SourceConfig(split="val", max_images=8), SkipReport())


def test_the_scores_count_the_words_of_the_models_captions(evaluate, saved_predictions, model):
    scores = evaluate(tasks="length_compliance").results["length_compliance"]
    lengths = list(range(1, 9))
    exact = []
    for record, prediction in zip(HELD_OUT, saved_predictions("length_compliance"), strict=True):
        assert prediction["box"] in record.of_style(Style.LABEL).boxes.tolist()
        image = open_image(record)
        captions = model.caption(image, np.multiply(prediction["box"], image.size * 2), length=lengths)
        exact.append([len(caption.caption.split()) == caption.length for caption in captions])
    assert [scores[f"exact_{length}"] for length in lengths] == pytest.approx(np.mean(exact, axis=0))
    assert scores["exact"] == pytest.approx(np.mean(exact)) and scores["exact"] > 0.8


@pytest.mark.quick
def test_a_caption_dangles_if_its_last_word_needs_another():
    assert all(map(dangles, ["a man in a", "A dog sitting on.", "a cup and", "the"]))
    assert not any(map(dangles, ["a man in a hat", "a wagon", "a t-shirt", ""]))
