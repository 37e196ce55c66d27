import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.retrieval import unit
from flexrel_jax.evaluation.tasks.tuned_projection import tune_projection


@pytest.mark.quick
def test_tuning_finds_each_images_text():
    rng = np.random.default_rng(0)
    labels = np.arange(80) % 4
    texts = unit(rng.normal(size=(4, 8)))
    images = unit(rng.normal(size=(4, 16))[labels] + rng.normal(0, 0.3, (80, 16)))
    projection = tune_projection(images, texts[labels], labels)
    assert ((images @ projection @ texts.T).argmax(axis=1) == labels).all()
