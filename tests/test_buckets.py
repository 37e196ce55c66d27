"""Every command that touches `gs://`, run in processes of its own against a bucket on loopback."""

import json
import threading

import flask
import numpy as np
import pytest
from PIL import Image

import flexrel_jax
from flexrel_jax.input_pipeline.sources.regions import format_line, region_entry
from tests.support.bucket import URL, Bucket
from tests.support.commands import TINY, finish, losses, run_flexrel, run_python, start_flexrel, start_two_hosts

STEPS = 12


@pytest.fixture
def bucket(monkeypatch, tmp_path):
    with Bucket() as bucket:
        for name, value in bucket.environment().items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("FLEXREL_CACHE", str(tmp_path / "cache"))
        yield bucket


def prepare(output, images, shard_size):
    return ["prepare", "--kind=scenes", f"--max-images={images}", f"--shard-size={shard_size}", "--output", output]


def write_evaluation_data(scenes):
    """Every host meets its line with no region, and only the second meets its broken image."""
    images = sorted(scenes.iterdir())
    images[-1].write_bytes(b"broken")
    labels = [[region_entry(None, name, style="label")] for name in ("circle", "square") * 6]
    lines = map(format_line, map(str, images), range(12), [[], *labels[1:]])
    (scenes / "regions.jsonl").write_bytes(b"".join(lines))
    return scenes / "regions.jsonl"


def train_on(data, held_out):
    return [
        *TINY,
        *(f"--config.data.train.scenes.{setting}" for setting in ("kind=tfds", f"path={data}")),
        *("--config.data.eval.kind=regions", f"--config.data.eval.path={held_out}"),
        *("--config.data.lanes=4", "--config.data.shuffle_block=8", "--config.data.smallest_crop=0.8"),
        *(f"--config.total_steps={STEPS}", "--config.ckpt_steps=4", "--config.eval.tasks=region_classification"),
    ]


def test_two_hosts_prepare_train_survive_a_kill_during_a_save_evaluate_and_export(bucket, flexrel, scenes, tmp_path):
    held_out = write_evaluation_data(scenes)
    for part in [start_flexrel(*prepare(f"{URL}/data", 50, 8), f"--shard={number}/2") for number in (0, 1)]:
        finish(part)
    flexrel(*prepare(tmp_path / "data", 50, 8))
    flexrel("train", *train_on(tmp_path / "data", held_out), "--workdir", tmp_path / "clean")

    saving = threading.Event()
    killed = threading.Event()

    def hold_the_second_save(name):
        if name.startswith("run/checkpoints/8/") and name.endswith("manifest.ocdbt") and not killed.is_set():
            saving.set()
            killed.wait()
            flask.abort(503)

    bucket.before_write = hold_the_second_save
    run = [*train_on(f"{URL}/data", held_out), "--workdir", f"{URL}/run"]
    hosts = start_two_hosts("train", *run, devices=1)
    while not saving.wait(0.1):
        assert hosts[0].poll() is None, hosts[0].stderr.read()
    for host in hosts:
        host.kill()
    for host in hosts:
        finish(host, status=-9)
    killed.set()
    assert any(name.startswith("run/checkpoints/8/") for name in bucket.objects)
    assert "run/checkpoints/8/commit_success.txt" not in bucket.objects
    del bucket.objects["run/train.lease"]  # it would lapse after 40 seconds

    for host in start_two_hosts("train", *run, "--config.eval.tasks=()", devices=1):
        finish(host)
    logged = [json.loads(line) for line in bucket.objects["run/metrics.jsonl"].content.splitlines()]
    np.testing.assert_allclose([line["loss"] for line in logged], losses(tmp_path / "clean"), atol=1e-4, rtol=0)
    assert {name.split("/")[2] for name in bucket.objects if name.startswith("run/checkpoints/")} == {"8", "12"}
    assert any(name.startswith("run/tensorboard/events") for name in bucket.objects)

    for host in start_two_hosts("eval", *run, devices=1):
        finish(host)
    scores = json.loads(bucket.objects["run/eval/results.json"].content)["region_classification"]
    expected = json.loads((tmp_path / "clean/eval/results.json").read_text())["region_classification"]
    assert scores == pytest.approx(expected, abs=1e-3)
    skipped = json.loads(bucket.objects["run/eval/details.json"].content)["skipped"]
    assert [entry["count"] for entry in skipped.values()] == [1, 1]

    run_flexrel("export", f"{URL}/run", f"{URL}/model")
    (tmp_path / "model").mkdir()
    for name in ("config.json", "model.safetensors", "tokenizer.model"):
        (tmp_path / "model" / name).write_bytes(bucket.objects[f"model/{name}"].content)
    image = tmp_path / "clean/eval/example.png"
    embeddings = [flexrel_jax.load(tmp_path / name).embed(image) for name in ("model", "clean")]
    np.testing.assert_allclose(*embeddings, atol=1e-3)


READ_PREPARED = """
import os, pathlib, sys
from flexrel_jax.distributed.environment import prepare_environment
prepare_environment()
from flexrel_jax.input_pipeline.order import DataOrder, Lanes
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport

source = open_source(SourceConfig("tfds", "gs://bucket/data"), SkipReport())
order = DataOrder([len(source)], [1], seed=0, shuffle_block=200, lanes=Lanes(4, 2))
try:
    for step in range(500):
        for row in (0, 1):  # one host of four
            source[order.locate(step * 8 + row).record]
except InputError as error:
    sys.exit(print(error))
copies = pathlib.Path(os.environ["FLEXREL_CACHE"]).glob("bucket_files/[!.]*")
print(sum(path.stat().st_size for path in copies))
"""


def test_a_host_downloads_its_own_shards_within_its_limit_and_says_why_it_cannot(
    bucket, flexrel, tmp_path, monkeypatch
):
    flexrel(*prepare(tmp_path / "data", 2000, 100))
    bucket.put_folder("data", tmp_path / "data")
    size = sum(len(stored.content) for name, stored in bucket.objects.items() if "array_record" in name)

    def read_1000_images():
        bucket.requests.clear()
        bytes_kept = int(run_python(READ_PREPARED))
        return bytes_kept, sum("array_record" in name for _, name in bucket.requests)

    monkeypatch.setenv("FLEXREL_CACHE_GB", str(size / 4 / 1e9))
    bytes_kept, requests = read_1000_images()
    assert 0 < bytes_kept <= size / 4
    assert 0 < requests < 50

    monkeypatch.delenv("FLEXREL_CACHE_GB")
    monkeypatch.setenv("FLEXREL_CACHE", str(tmp_path / "empty"))
    bucket.refuse = lambda method, name: 403 if "array_record" in name else None
    message = run_python(READ_PREPARED)
    assert "A request to Cloud Storage failed: Forbidden" in message
    assert "damaged" not in message


def test_an_account_with_no_access_is_told_so(bucket):
    bucket.refuse = lambda method, name: 401
    process = start_flexrel("export", f"{URL}/run", f"{URL}/model")
    message = process.communicate()[1]
    assert process.returncode == 1
    assert message.startswith("error: A request to Cloud Storage failed")
    assert "Traceback" not in message


OPEN_RELSIM = """
from flexrel_jax.distributed.environment import prepare_environment
prepare_environment()
from flexrel_jax import SkipReport, SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source

print(len(open_source(SourceConfig("relsim", "gs://bucket/relsim/train.jsonl"), SkipReport())))
"""


def test_a_reader_lists_a_folder_once_to_find_its_images(bucket, tmp_path):
    lines = [json.dumps({"image_hash": f"h{number}", "caption": "{A} on {B}"}) for number in range(300)]
    bucket.put("relsim/train.jsonl", "\n".join(lines).encode())
    Image.new("RGB", (8, 8)).save(tmp_path / "image.png")
    for number in range(299):
        bucket.put(f"relsim/h{number}.png", (tmp_path / "image.png").read_bytes())
    assert int(run_python(OPEN_RELSIM)) == 299
    assert len(bucket.requests) < 20
