import io

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from flexrel_jax.input_pipeline.formats.images import read_image_file
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import write_coco


def read(kind, path, split="train"):
    return open_source(SourceConfig(kind, str(path), split), SkipReport())


def test_real_coco_reads_back_the_same(shared, tmp_path, flexrel):
    coco = shared / "data/coco"
    flexrel("prepare", "--kind=coco", "--path", coco, "--split=val", "--shard-size=150", "--output", tmp_path)
    originals = read("coco", coco, "val")
    copies = read("tfds", tmp_path, "val")
    assert copies.class_names == originals.class_names
    for copy, original in zip(copies, originals, strict=True):
        assert copy.image_id == original.image_id
        assert copy.texts == original.texts
        assert copy.image == read_image_file(original.image)
        np.testing.assert_array_equal(copy.boxes, original.boxes)
        np.testing.assert_array_equal(copy.styles, original.styles)


def test_tfds_itself_reads_our_boxes_y_first(tmp_path, flexrel):
    flexrel("prepare", "--kind=coco", "--path", write_coco(tmp_path / "coco"), "--output", tmp_path / "out")
    example = tfds.builder_from_directory(tmp_path / "out").as_data_source("train")[0]
    np.testing.assert_allclose(example["regions"]["bbox"][0], [0.25, 0.1, 0.75, 0.5])


def test_preparing_resumes_and_reports_an_unreadable_image(tmp_path, flexrel):
    coco = write_coco(tmp_path / "coco")
    (coco / "train2017/2.jpg").write_bytes(b"")
    command = ("prepare", "--kind=coco", "--path", coco, "--shard-size=2", "--output", tmp_path / "out")
    flexrel(*command)
    first, second = sorted((tmp_path / "out").glob("*.array_record-*"))
    written = first.stat().st_mtime_ns
    second.unlink()
    assert "Skipped 1: unreadable image" in flexrel(*command).err
    assert first.stat().st_mtime_ns == written
    assert [record.image_id for record in read("tfds", tmp_path / "out")] == ["1", "3", "4"]


def write_stock(folder, file_format, captions):
    """Writes a dataset of one image, with the features of TFDS's own `coco` and `coco_captions`."""
    objects = {"bbox": tfds.features.BBoxFeature(), "label": tfds.features.ClassLabel(names=["cat", "dog"])}
    features = {
        "image": tfds.features.Image(encoding_format="jpeg"),
        "image/id": np.int64,
        "objects": tfds.features.Sequence(objects | {"is_crowd": np.bool_}),
    }
    file = io.BytesIO()
    Image.new("RGB", (80, 40)).save(file, "JPEG")
    box = tfds.features.BBox(ymin=0.25, xmin=0.1, ymax=0.75, xmax=0.5)
    example = {"image/id": 7, "objects": [{"bbox": box, "label": 1, "is_crowd": crowd} for crowd in (False, True)]}
    if captions:
        features["captions"] = tfds.features.Sequence({"id": np.int64, "text": tfds.features.Text()})
        example["captions"] = [{"id": 1, "text": "A dog."}]

    class Stock(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.1.0")

        def _info(self):
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, manager):
            return {"validation": self._generate_examples()}

        def _generate_examples(self):
            yield 0, example | {"image": io.BytesIO(file.getvalue())}

    builder = Stock(data_dir=folder, file_format=file_format)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return folder / "stock"


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)


def test_stock_boxes_are_read_y_first(tmp_path):
    (record,) = read("tfds", write_stock(tmp_path, "array_record", captions=False), "val")
    assert record.texts == ("dog",)
    np.testing.assert_allclose(record.boxes, [[0.1, 0.25, 0.5, 0.75]])


def test_tfrecord_files_are_read_in_any_order_and_can_be_prepared(tmp_path, flexrel):
    stock = write_stock(tmp_path, "tfrecord", captions=True)
    flexrel("prepare", "--kind=tfds", "--path", stock, "--split=val", "--output", tmp_path / "out")
    for folder in (stock, tmp_path / "out"):
        record = read("tfds", folder, "val")[0]
        assert record.texts == ("dog", "A dog.")
        np.testing.assert_allclose(record.boxes, [[0.1, 0.25, 0.5, 0.75], [0, 0, 1, 1]])

    (shard,) = stock.rglob("*.tfrecord-*")
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(InputError, match="the shard is damaged"):
        read("tfds", stock, "val")[0]


def test_tfrecord_files_are_evaluated_to_the_report(tmp_path, flexrel, trained_run):
    data = ["--config.data.eval.kind=tfds", f"--config.data.eval.path={write_stock(tmp_path, 'tfrecord', False)}"]
    where = ["--model", trained_run, "--output", tmp_path / "eval"]
    flexrel("eval", "--config=quickstart", *data, "--config.eval.tasks=region_classification", *where)
    assert "(truth: dog)" in (tmp_path / "eval/report.html").read_text()
