import numpy as np
import pytest

from flexrel_jax.evaluation.metrics.densecap import merge
from flexrel_jax.input_pipeline.support.skips import SkipReport


@pytest.mark.quick
def test_ground_truth_is_cleaned_before_merging():
    boxes = np.array([[0, 0, 9, 9]] * 3 + [[0, 0, 0, 9]])
    skips = SkipReport()
    assert merge("1", boxes, ["Red T-shirt.", "word " * 16, "?", "flat"], skips).references == [("red tshirt",)]
    assert skips.counts.total() == 3
