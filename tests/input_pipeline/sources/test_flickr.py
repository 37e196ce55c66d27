import numpy as np
import pytest

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.sources.flickr import RelatedPair, filled_share
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.flickr import write_flickr_image

pytestmark = pytest.mark.quick

MAN = (0, 0, 0.5, 0.5)
SHIRT = (0.125, 0.25, 0.25, 0.5)
BIKE = (0.25, 0.5, 0.75, 1)
MAN_AND_BIKE = (0, 0, 0.75, 1)
WHOLE = (0, 0, 1, 1)


@pytest.fixture
def root(tmp_path):
    rider = [
        "[/EN#1/people A man] in [/EN#2/clothing a red shirt] is riding [/EN#3/vehicles his bike] .",
        "[/EN#1/people Someone] sits on [/EN#3/vehicles/other a bicycle] in [/EN#99/scene a park] .",
        "[/EN#1/people A guy] sits on [/EN#3/vehicles a bike] .",
    ]
    write_flickr_image(tmp_path, 7, rider, [(1, 1, 1, 100, 50), (2, 26, 26, 50, 50), (3, 51, 51, 150, 100)])
    herds = ["[/EN#1/animals Two zebras] near [/EN#2/animals two cows] ."]
    far_apart = [(1, 1, 1, 20, 20), (1, 181, 81, 200, 100)]
    side_by_side = [(2, 1, 51, 50, 100), (2, 51, 51, 100, 100)]
    write_flickr_image(tmp_path, 3, herds, far_apart + side_by_side)
    return tmp_path


def read(root, skips=None, **settings):
    return open_source(SourceConfig("flickr", str(root), **settings), skips or SkipReport())


def regions(record):
    return set(zip(record.texts, map(tuple, record.boxes.tolist()), strict=True))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("mentions", {MAN: ["a man", "a guy"], SHIRT: ["a red shirt"], BIKE: ["bike", "a bicycle", "a bike"]}),
        ("short", {MAN: ["man", "guy"], SHIRT: ["red shirt", "shirt"], BIKE: ["bike", "bicycle"]}),
        (
            "phrases",
            {
                MAN: [
                    "a man in a red shirt",
                    "a man in a red shirt is riding his bike",
                    "a man is riding his bike",
                    "a guy sits on a bike",
                ]
            },
        ),
        (
            "sentences",
            {
                WHOLE: [
                    "a man in a red shirt is riding his bike",
                    "someone sits on a bicycle in a park",
                    "a guy sits on a bike",
                ]
            },
        ),
        (
            "anonymous",
            {
                WHOLE: [
                    "{Person} in {Clothing} is riding {Vehicle}",
                    "someone sits on {Vehicle} in {Place}",
                    "{Person} sits on {Vehicle}",
                ],
                MAN_AND_BIKE: ["{Person} riding {Vehicle}", "{Person} sitting on {Vehicle}"],
            },
        ),
    ],
)
def test_each_kind_of_text_is_on_its_box(root, kind, expected):
    record = read(root, annotations=(kind,))[0]
    assert regions(record) == {(text, box) for box, texts in expected.items() for text in texts}
    assert set(record.styles) == {Style.ANONYMOUS if kind == "anonymous" else Style.CAPTION}
    assert not record.apply_exif


def test_a_plural_mention_needs_boxes_that_fill_their_union(root):
    skips = SkipReport()
    assert regions(read(root, skips, annotations=("mentions",))[1]) == {("two cows", (0, 0.5, 0.5, 1))}
    assert skips.counts == {"mention whose boxes lie far apart": 1}


def test_filled_share_counts_an_overlap_once():
    assert filled_share(np.array([[0, 0, 2, 2], [1, 1, 3, 3]]) / 4) == pytest.approx(7 / 9)


def test_a_pair_has_every_relation_and_noun_of_its_sentences(root):
    pair = RelatedPair(MAN_AND_BIKE, frozenset({"riding", "sitting on"}), frozenset({"man", "guy", "bike", "bicycle"}))
    assert read(root).pairs == {"7": [pair], "3": []}


def test_images_come_in_the_order_of_the_split_and_only_those_taken_are_read(root):
    assert [record.image_id for record in read(root)] == ["7", "3"]
    (root / "Annotations/3.xml").unlink()
    assert [record.image_id for record in read(root, max_images=1)] == ["7"]


def test_files_saved_on_windows_give_the_same_records(root):
    clean = read(root).fingerprint
    for path in root.rglob("*.txt"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert read(root).fingerprint == clean


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("Annotations/7.xml", "<annotation>", "7.xml: not valid XML"),
        ("Annotations/7.xml", "<annotation/>", "7.xml: has no number for size/width"),
        ("Annotations/7.xml", None, "7.xml: cannot be read"),
        ("Sentences/7.txt", None, "7.txt: cannot be read"),
        ("train.txt", None, "train.txt: cannot be read"),
    ],
)
def test_a_faulty_file_is_named(root, name, content, message):
    (root / name).unlink()
    if content:
        (root / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read(root)


def test_unknown_names_are_refused(root):
    with pytest.raises(InputError, match="Flickr split"):
        read(root, split="validation")
    with pytest.raises(InputError, match="Flickr annotation"):
        read(root, annotations=("captions",))
