import numpy as np
import pytest

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image, read_source

pytestmark = pytest.mark.quick


def test_polygons_give_their_bounds_and_all_that_is_left_out_is_counted(tmp_path):
    for name in "ab":
        noise_image(tmp_path / f"images/train/{name}.jpg")
    (tmp_path / "classes.txt").write_text("cat\ndog\n")
    (tmp_path / "labels/train").mkdir(parents=True)
    lines = ["1 0.1 0.2 0.5 0.2 0.3 0.6", "0 0.3 0.4 0.4 0.4 0.93", "7 0.5 0.5 0.1 0.1", "0 0.5"]
    (tmp_path / "labels/train/a.txt").write_text("\r\n".join(lines))
    (tmp_path / "labels/train/gone.txt").write_text(lines[0])
    skips = SkipReport()
    (record,) = read_source(tmp_path, skips)
    assert record.texts == ("dog", "cat")
    np.testing.assert_allclose(record.boxes, [[0.1, 0.2, 0.5, 0.6]] * 2, atol=1e-6)
    assert list(skips.counts.values()) == [1, 1, 1, 1]

    with pytest.raises(InputError, match=r"no split 'val'.*holdout"):
        read_source(tmp_path, split="val")
