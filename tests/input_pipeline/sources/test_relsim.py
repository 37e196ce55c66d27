import hashlib
import json

import pytest

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image


def test_the_published_seed_groups(shared, tmp_path):
    path = shared / "data/relsim/seed_group.json"
    group = json.loads(path.read_text())[1]
    url_hash = hashlib.md5(group["image_urls"][0].encode()).hexdigest()
    noise_image(tmp_path / f"group_1/{url_hash}.png")
    skips = SkipReport()
    (record,) = open_source(SourceConfig("relsim", str(path), images=str(tmp_path)), skips)
    assert record.texts == (group["anonymous_caption"].strip('"'),)
    assert record.styles[0] == Style.ANONYMOUS
    assert skips.counts["image with no file"] > 1000


@pytest.mark.quick
def test_captioned_images_and_distractors(tmp_path):
    lines = [{"image_hash": "a", "caption": '"{X} melts."', "url_link": ""}, {"image_hash": "b", "url_link": ""}]
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for name in "ab":
        noise_image(tmp_path / f"{name}.png")
    source = open_source(SourceConfig("relsim", str(tmp_path / "test.jsonl")), SkipReport())
    assert [record.texts for record in source] == [("{X} melts.",), ()]


@pytest.mark.quick
def test_a_folder_of_groups(tmp_path):
    for name in ("melt/1.jpg", "melt/2.PNG", "other/1.jpg"):
        noise_image(tmp_path / name)
    (tmp_path / "melt/caption.txt").write_text("\ufeff{X} melts\r\n")
    skips = SkipReport()
    source = open_source(SourceConfig("groups", str(tmp_path)), skips)
    assert [record.texts for record in source] == [("{X} melts",)] * 2
    assert skips.counts.total() == 1


@pytest.mark.quick
@pytest.mark.parametrize("images", ["", ".", "anonymous_captions_train_images"])
def test_the_folders_of_relsims_own_download(tmp_path, images):
    for split in ("train", "test"):
        (tmp_path / f"anonymous_captions_{split}.jsonl").write_text(json.dumps({"image_hash": split, "caption": "{X}"}))
        noise_image(tmp_path / f"anonymous_captions_{split}_images/{split}.png")
    for split in ("train", "test"):
        path = tmp_path / f"anonymous_captions_{split}.jsonl"
        (record,) = open_source(
            SourceConfig("relsim", str(path), images=images and str(tmp_path / images)), SkipReport()
        )
        assert record.image.endswith(f"_{split}_images/{split}.png")
