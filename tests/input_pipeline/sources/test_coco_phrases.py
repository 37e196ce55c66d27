import collections

import pytest

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import write_json

pytestmark = pytest.mark.quick

SIZE = 64


@pytest.fixture
def read(tmp_path):
    """Reads one image with a caption, and with square boxes at its corner, given as {side: class name}."""

    def read(caption, names_by_side, **settings):
        names = sorted(set(names_by_side.values()))
        images = [{"id": 1, "file_name": "1.jpg", "width": SIZE, "height": SIZE}]
        boxes = [
            {"image_id": 1, "category_id": names.index(name), "bbox": [0, 0, side, side]}
            for side, name in names_by_side.items()
        ]
        categories = [{"id": number, "name": name} for number, name in enumerate(names)]
        instances = {"images": images, "annotations": boxes, "categories": categories}
        captions = {"images": images, "annotations": [{"image_id": 1, "caption": caption}]}
        write_json(tmp_path / "annotations/instances_train2017.json", instances)
        write_json(tmp_path / "annotations/captions_train2017.json", captions)
        (tmp_path / "annotations/regions_train2017.json").write_text("never read")
        (tmp_path / "train2017").mkdir(exist_ok=True)
        return open_source(SourceConfig("coco_phrases", str(tmp_path), **settings), SkipReport())

    return read


def texts_by_side(source, style=Style.CAPTION):
    record = source[0].of_style(style)
    texts = collections.defaultdict(list)
    for box, text in zip(record.boxes, record.texts, strict=True):
        texts[round(box[2] * SIZE)].append(text)
    return texts


def test_a_named_box_gets_phrases_and_the_others_their_names(read):
    caption = "A red fire hydrant on a sidewalk next to a bike."
    source = read(caption, {32: "fire hydrant", 16: "bicycle", 8: "umbrella", 4: "skis"})
    assert texts_by_side(source) == {
        SIZE: [caption],
        32: [
            "a red fire hydrant",
            "red fire hydrant",
            "fire hydrant",
            "a red fire hydrant on a sidewalk",
            "a red fire hydrant on a sidewalk next to a bike",
        ],
        16: ["a bike", "bike"],
        8: ["umbrella", "an umbrella"],
        4: ["skis", "a pair of skis"],
    }
    assert texts_by_side(source, Style.LABEL) == {32: ["fire hydrant"], 16: ["bicycle"], 8: ["umbrella"], 4: ["skis"]}
    assert source.class_names == ("bicycle", "fire hydrant", "skis", "umbrella")


@pytest.mark.parametrize(
    ("caption", "names_by_side", "with_phrases"),
    [
        ("A brown dog", {32: "dog", 8: "dog"}, {32}),
        ("A brown dog", {32: "dog", 24: "dog"}, set()),
        ("Two brown dogs", {32: "dog"}, set()),
        ("A herd of sheep", {32: "sheep"}, set()),
        ("A man and a woman", {32: "person", 8: "person"}, set()),
        ("A big hot dog", {32: "dog", 8: "hot dog"}, {8}),
        ("A dog bed", {32: "dog"}, set()),
        ("A man in orange", {32: "orange"}, set()),
    ],
)
def test_a_phrase_goes_only_to_the_box_that_it_must_mean(read, caption, names_by_side, with_phrases):
    source = read(caption, names_by_side, annotations=("instances", "phrases"))
    assert set(texts_by_side(source)) == with_phrases
