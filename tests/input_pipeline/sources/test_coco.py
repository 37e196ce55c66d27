import json

import numpy as np
import pytest

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import write_coco, write_json


def read(path, skips=None, **settings):
    return open_source(SourceConfig("coco", str(path), **settings), skips or SkipReport())


@pytest.mark.quick
def test_files_are_joined_by_image(tmp_path):
    record = read(write_coco(tmp_path))[0]
    assert record.texts == ("dog", "A dog on the grass.")
    assert record.styles.tolist() == [Style.LABEL, Style.CAPTION]
    np.testing.assert_allclose(record.boxes, [[0.1, 0.25, 0.5, 0.75], [0, 0, 1, 1]])


def test_every_real_annotation_is_read_or_counted(shared):
    skips = SkipReport()
    source = read(shared / "data/coco", skips, split="val")
    assert len(source) == 400
    assert len(source.class_names) == 80
    assert sum(len(record.texts) for record in source) + skips.counts.total() == 3723 + 2000 + 21287 + 2000


@pytest.mark.quick
def test_an_empty_box_is_skipped_and_counted(tmp_path):
    path = write_coco(tmp_path) / "annotations/instances_train2017.json"
    content = json.loads(path.read_text())
    content["annotations"][0]["bbox"] = [5, 5, 0, 10]
    write_json(path, content)
    skips = SkipReport()
    assert read(tmp_path, skips)[0].texts == ("A dog on the grass.",)
    assert skips.counts == {"empty box": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"images": [', "not valid JSON"),
        ("[]", "not in COCO's layout"),
        ('{"images": [{"id": 1}], "annotations": []}', r"images\[0\].file_name"),
        ('{"images": [], "annotations": []}', "the dataset is empty"),
    ],
)
@pytest.mark.quick
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    write_coco(tmp_path)
    (tmp_path / "annotations/captions_train2017.json").unlink()
    (tmp_path / "annotations/instances_train2017.json").write_text(content)
    with pytest.raises(InputError, match=f"instances_train2017.json.*{cause}"):
        read(tmp_path)
