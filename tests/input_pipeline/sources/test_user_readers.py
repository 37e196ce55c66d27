import itertools
import sys
import types

import numpy as np
import pytest

from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources.base import Source, SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image

BOX = [0, 0.25, 0.5, 1]
OVERHANGING_BOX = [-0.1, 0.25, 0.5, 1.2]
FLAT_BOX = [0.5, 0, 0.5, 1]


@pytest.fixture
def my_module(monkeypatch):
    module = types.ModuleType("my_module")
    monkeypatch.setitem(sys.modules, "my_module", module)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return module


@pytest.fixture
def open_with(my_module):
    def open_with(reader, skips=None, **settings):
        my_module.read = reader
        return open_source(SourceConfig("my_module.read", **settings), skips or SkipReport())

    return open_with


class Billion(Source):
    """Far too many records to hold in memory."""

    fingerprint = "billion-1"

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def __len__(self):
        return 10**9

    def __getitem__(self, index):
        return Record(index, "a.jpg", [OVERHANGING_BOX, FLAT_BOX], [f" dog {index} ", "cat"])


@pytest.mark.quick
def test_records_are_cleaned_and_what_is_left_out_is_counted(open_with):
    def read(config, skips, animal):
        yield Record(1, "1.jpg", [OVERHANGING_BOX, FLAT_BOX, BOX], [f" {animal} ", "cat", " "], Style.LABEL)
        yield Record(2, "2.jpg", [FLAT_BOX], ["cat"])
        yield Record(3, "3.jpg", [BOX, BOX], ["an ant", "ant"], [Style.CAPTION, Style.LABEL], apply_exif=True)
        yield Record(4, "4.jpg")

    skips = SkipReport()
    source = open_with(read, skips, options={"animal": "dog"})
    texts = {record.image_id: record.texts for record in source}
    assert texts == {"1": ("dog",), "3": ("an ant", "ant"), "4": ()}
    assert source[0].boxes.tolist() == [BOX]
    assert source[1].apply_exif
    assert source.class_names == ("ant", "dog")
    assert source.styles == {Style.CAPTION, Style.LABEL}
    assert skips.counts == {"empty box": 2, "empty text": 1, "image with no usable region": 1}
    assert open_with(read, options={"animal": "dog"}).fingerprint == source.fingerprint
    assert open_with(read, options={"animal": "fox"}).fingerprint != source.fingerprint


@pytest.mark.quick
def test_max_images_stops_the_reader(open_with):
    def read_without_end(config, skips):
        for number in itertools.count():
            yield Record(number, "a.jpg", [BOX], ["dog"])

    assert [record.image_id for record in open_with(read_without_end, max_images=3)] == ["0", "1", "2"]


@pytest.mark.quick
def test_a_source_is_cleaned_as_it_is_read(open_with):
    skips = SkipReport()
    source = open_with(lambda config, skips: Billion(), skips)
    assert len(source) == 10**9
    assert source.fingerprint == "billion-1"
    assert source[123_456_789].texts == ("dog 123456789",)
    assert source[123_456_789].boxes.tolist() == [BOX]
    assert skips.counts == {"empty box": 2}  # of that record, and of the first, which is read as a check

    shortened = open_with(lambda config, skips: Billion(), max_images=2)
    assert [record.texts for record in shortened] == [("dog 0",), ("dog 1",)]


class Labelled(Billion):
    def __getitem__(self, index):
        return Record(index, "a.jpg", [BOX], ["dog"], Style.LABEL)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (None, "returned NoneType"),
        ({"a.jpg": []}, "returned dict"),
        (Record(1, "a.jpg"), "returned Record"),
        (Billion, "an instance of Source"),
        ([], "the dataset is empty"),
        ([{"image": "a.jpg"}], "gave dict where a Record is wanted"),
        ([Record(1, "a.jpg"), Record(1, "b.jpg")], "gave image 1 twice"),
        ([Record(1, "a.jpg", [BOX, [8, 10, 40, 30]], ["a", "b"])], "image 1: the box 8, 10, 40, 30 .* in pixels"),
        ([Record(1, "a.jpg", [BOX], [18])], "the text 18 is not a string"),
        ([Record(1, "a.jpg", [BOX], ["dog"], [18])], "18 is not a Style"),
        (Billion(fingerprint=None), "needs a fingerprint"),
        (Billion(styles=Style.LABEL), "needs its styles as a set"),
        (Labelled(), "Style.LABEL is not in its Source's styles"),
        (Labelled(styles={Style.LABEL}, class_names=["cat"]), "'dog' is not in its Source's class_names"),
    ],
)
def test_a_mistake_in_the_result_is_named_with_its_reader(open_with, result, cause):
    with pytest.raises(InputError, match=f"my_module.read.*{cause}"):
        open_with(lambda config, skips: result)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("reader", "options", "cause"),
    [
        (lambda config: [], {}, r"cannot be called as read\(config, skips"),
        (lambda config, skips, animal: [], {}, "missing a required argument: 'animal'"),
        (lambda config, skips, animal: [], {"aminal": "dog"}, "aminal"),
    ],
)
def test_arguments_that_do_not_fit_are_named(open_with, reader, options, cause):
    with pytest.raises(InputError, match=cause):
        open_with(reader, options=options)


@pytest.mark.quick
def test_a_built_in_reader_refuses_options():
    with pytest.raises(InputError, match="takes no options, and was given: animal"):
        open_source(SourceConfig("scenes", options={"animal": "dog"}), SkipReport())


def test_prepare_takes_a_users_reader(my_module, tmp_path, flexrel):
    image = noise_image(tmp_path / "a.jpg")
    my_module.read = lambda config, skips: [Record(7, image, [OVERHANGING_BOX], ["dog"], Style.LABEL)]
    flexrel("prepare", "--kind=my_module.read", "--output", tmp_path / "out")

    source = open_source(SourceConfig("tfds", str(tmp_path / "out")), SkipReport())
    (record,) = source
    assert source.class_names == ("dog",)
    assert (record.image_id, record.image, record.texts) == ("7", image.read_bytes(), ("dog",))
    np.testing.assert_array_equal(record.boxes, [BOX])
