import collections
import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from flexrel_jax.input_pipeline import prepared_entries
from flexrel_jax.input_pipeline.formats import images
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.sources.regions import format_line, region_entry
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport


@pytest.fixture
def regions(tmp_path):
    """Ten images that a viewer turns to 60 x 120, with the top half red. One is broken, and two have an empty box."""
    stored = Image.new("RGB", (120, 60), "blue")
    stored.paste("red", (0, 0, 60, 60))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    lines = []
    for number in range(10):
        stored.save(tmp_path / f"{number}.jpg", exif=exif)
        empty = [region_entry([5, 5, 5, 5], "nothing")] if number in (2, 7) else []
        lines.append(format_line(f"{number}.jpg", number, [region_entry([0, 0, 60, 60], "red"), *empty]))
    (tmp_path / "4.jpg").write_bytes(b"broken")
    (tmp_path / "regions.jsonl").write_bytes(b"".join(lines))
    return ["prepare", "--path", tmp_path / "regions.jsonl", "--no-check-boxes", "--shard-size=3"]


def read(folder):
    return open_source(SourceConfig("tfds", str(folder)), SkipReport())


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_parts_together_are_the_whole_that_workers_write(flexrel, regions, tmp_path, monkeypatch):
    assert "2 file(s) left" in flexrel(*regions, "--output", tmp_path / "parts", "--shard=1/2").out
    with pytest.raises(InputError, match="again to finish it"):
        read(tmp_path / "parts")
    last = flexrel(*regions, "--output", tmp_path / "parts", "--shard=0/2")
    assert "Wrote 9 images" in last.out
    assert "Skipped 2: empty box" in last.err

    monkeypatch.setattr(prepared_entries, "usable_cores", lambda: 2)
    monkeypatch.setattr(prepared_entries, "_IMAGES_PER_WORKER", 1)
    flexrel(*regions, "--output", tmp_path / "whole")
    assert files(tmp_path / "parts") == files(tmp_path / "whole")


def test_a_smaller_image_is_upright_and_keeps_its_boxes(flexrel, regions, tmp_path):
    flexrel(*regions, "--output", tmp_path / "small", "--image-size=20")
    record = read(tmp_path / "small")[0]
    assert Image.open(io.BytesIO(record.image)).size == (20, 40)
    np.testing.assert_allclose(record.boxes, [[0, 0, 1, 0.5]])
    np.testing.assert_allclose(images.open_image(record).getpixel((18, 5)), (255, 0, 0), atol=10)
    assert "another image_size" in flexrel(*regions, "--output", tmp_path / "small", status=1).err


def test_each_image_is_read_once(flexrel, regions, tmp_path, monkeypatch):
    reads = collections.Counter()
    read_file = images._read_file
    monkeypatch.setattr(images, "_read_file", lambda name: reads.update([name]) or read_file(name))
    monkeypatch.setattr("flexrel_jax.input_pipeline.sources.catalogue.check_sample", lambda source: None)
    flexrel(*regions, "--output", tmp_path / "out")
    assert list(reads.values()) == [1] * 10
