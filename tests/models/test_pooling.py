import numpy as np
import pytest

from flexrel_jax.input_pipeline.masks import whole_box
from flexrel_jax.input_pipeline.rows import Regions
from flexrel_jax.models.pooling import cell_weights, region_weights

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("cells", [1, 6, 8])
def test_a_mask_that_fills_its_box_weighs_as_the_box_does(cells):
    boxes = np.float32([[0.13, 0.2, 0.77, 0.41], [0, 0, 1, 1]])
    masked = cell_weights(Regions(boxes, None, np.stack([whole_box()] * 2)), 16, cells)
    np.testing.assert_allclose(masked, cell_weights(Regions(boxes, None), 16, cells), atol=2e-5)


def test_only_the_patches_under_a_mask_are_seen():
    ring = whole_box()
    ring[12:36, 12:24] = 0
    is_under = ring[::12, ::12].ravel() > 0
    regions = Regions(np.float32([[0, 0, 1, 1]]), None, ring[None])
    np.testing.assert_allclose(region_weights(regions, 4)[0], is_under / is_under.sum(), atol=1e-6)

    by_cell = np.reshape(cell_weights(regions, 4, cells=4), (16, 16))
    expected = np.where(is_under[:, None], np.eye(16), is_under / is_under.sum())
    np.testing.assert_allclose(by_cell, expected, atol=1e-5)
