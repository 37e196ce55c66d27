import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image

pytestmark = pytest.mark.quick


def read(folder, text):
    (folder / "mine.jsonl").write_text(text, newline="")
    return list(open_source(SourceConfig("regions", str(folder / "mine.jsonl")), SkipReport()))


@pytest.mark.parametrize("name", ["a.jpg", "a.tiff"])
def test_boxes_refer_to_the_upright_image(tmp_path, name):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # a quarter turn
    Image.new("RGB", (80, 40)).save(tmp_path / name, exif=exif)
    line = json.dumps({"image": name, "regions": [{"box": [0, 0, 20, 20], "caption": "dog"}]})
    first, second = read(tmp_path, f"\ufeff{line}\r\n\r\n{line}")
    assert open_image(first).size == (40, 80)
    assert second.texts == ("dog",)
    np.testing.assert_allclose(first.boxes, [[0, 0, 0.5, 0.25]])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"image": "a.jpg", "regions": [{"bbox": [0, 0, 9, 9], "caption": "dog"}]}', r"line 1: regions\[0\].box"),
        ('{"image": "a.jpg",', "line 1: not valid JSON"),
        ('{"image": "a.jpg", "regions": [{"box": null, "caption": "a \\ud83d"}]}', "line 1: .* half of an emoji"),
        ('{"image": "http://127.0.0.1:9/a.png", "regions": []}', "line 1: the image is a web address"),
        ('{"image": "a.jpg", "regions": [{"box": [0, 0, 0.5, 1], "caption": "dog"}]}', "in pixels"),
        ('{"image": "a.jpg", "regions": [], "format_version": 2}', "format_version"),
    ],
)
def test_a_mistake_is_named(tmp_path, line, cause):
    noise_image(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=cause):
        read(tmp_path, line)
