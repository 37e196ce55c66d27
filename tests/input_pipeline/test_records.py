import pathlib

import numpy as np
import pytest

from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.errors import InputError

pytestmark = pytest.mark.quick

BOX = [0, 0.25, 0.5, 1]


def test_plain_python_values_become_arrays():
    record = Record(7, pathlib.Path("photos/7.jpg"), [BOX, BOX], ["a dog", "a brown dog"])
    assert record.image_id == "7"
    assert record.image == "photos/7.jpg"
    assert record.texts == ("a dog", "a brown dog")
    np.testing.assert_array_equal(record.boxes, np.array([BOX, BOX], np.float32), strict=True)
    np.testing.assert_array_equal(record.styles, np.full(2, Style.CAPTION, np.int8), strict=True)


def test_styles_are_given_once_or_for_each_region():
    assert Record(1, b"", [BOX, BOX], ["dog", "cat"], Style.LABEL).styles.tolist() == [Style.LABEL] * 2
    mixed = Record(1, b"", [BOX, BOX], ["a dog", "dog"], [Style.CAPTION, Style.LABEL])
    assert mixed.of_style(Style.LABEL).texts == ("dog",)
    assert mixed.of_style(Style.ANONYMOUS).boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"image": np.zeros((4, 4, 3))}, "a path or the bytes of an image file, not ndarray"),
        ({"texts": "dog"}, "texts must be a list"),
        ({"texts": ["dog", "cat"]}, r"1 box\(es\) and 2 text\(s\)"),
        ({"boxes": BOX}, r"a list of boxes.*shape \(4,\)"),
        ({"boxes": [BOX, BOX[:3]]}, "four numbers"),
        ({"styles": ["label"]}, "such as Style.LABEL"),
        ({"styles": [Style.LABEL] * 2}, r"2 style\(s\) and 1 text\(s\)"),
    ],
)
def test_a_mistake_is_named_with_its_image(mistake, cause):
    fields = {"image_id": 7, "image": "7.jpg", "boxes": [BOX], "texts": ["dog"]}
    with pytest.raises(InputError, match=f"image 7: .*{cause}"):
        Record(**fields | mistake)
