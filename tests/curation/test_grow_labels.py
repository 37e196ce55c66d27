import json

import pytest

from flexrel_jax.curation.grow_labels import captions_of, grow_labels
from tests.support.commands import read_lines


@pytest.mark.quick
@pytest.mark.parametrize(
    ("sentence", "more"),
    [
        ("A bee is on a flower.", ["a bee on a flower"]),
        ("A close-up of a small yellow bee.", ["a small yellow bee", "small yellow bee"]),
        ("A wasp is on a flower.", []),
        ("A bee is in the middle of the image.", []),
        ("A bee is on a flower in a large", ["a bee on a flower"]),  # cut short by the limit on tokens
    ],
)
def test_only_whole_phrases_about_the_label_are_kept(sentence, more):
    assert captions_of("bee", [sentence]) == ["bee", "a bee", *more]


def test_each_image_keeps_its_label_and_is_captioned_once(tiny_smolvlm, photos, tmp_path):
    lines = [
        {"image": str(photo), "regions": [{"box": None, "caption": photo.stem, "style": "label"}]} for photo in photos
    ]
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    output = tmp_path / "captions.jsonl"
    for _ in range(2):
        grow_labels(str(tmp_path / "labels.jsonl"), str(output), str(tiny_smolvlm))
    for photo, line in zip(photos, read_lines(output), strict=True):
        label, *captions = line["regions"]
        assert label == {"box": None, "caption": photo.stem, "style": "label"}
        assert {caption["labelled_by"] for caption in captions} == {str(tiny_smolvlm)}
