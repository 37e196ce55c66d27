"""A run cannot be ruined by a second run, other images, another tokenizer or a full disk."""

import json
import resource
import shutil

import pytest

import flexrel_jax
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.input_pipeline.sentencepiece_tokenizer import SentencePieceTokenizer
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.storage.lease import Lease
from flexrel_jax.storage.run_lock import RunLock
from flexrel_jax.storage.workdir import Workdir
from tests.support.commands import NO_EVAL, TINY, start_flexrel
from tests.support.datasets import noise_image, write_coco
from tests.support.models import random_model


def test_a_second_run_in_a_live_workdir_is_refused_and_writes_nothing(flexrel, tmp_path):
    with RunLock(as_path(tmp_path)):
        before = set(tmp_path.iterdir())
        assert "another `flexrel train` is running" in flexrel("train", *TINY, "--workdir", tmp_path, status=1).err
        assert set(tmp_path.iterdir()) == before


@pytest.mark.quick
def test_a_lease_is_refused_while_it_is_renewed_and_taken_over_once_it_is_not(tmp_path):
    path = as_path(tmp_path / "lease")
    holder = Lease(path, renewal_seconds=0.02)
    assert holder.acquire()
    assert not Lease(path, renewal_seconds=1).acquire()
    holder.release()

    path.write_text("a process that was killed")
    heir = Lease(path, renewal_seconds=0.02)
    assert heir.acquire()
    heir.release()
    assert not path.exists()


def test_overlap_is_announced_and_other_images_do_not_resume(flexrel, tmp_path):
    coco = write_coco(tmp_path / "coco")
    command = ["train", *TINY, "--workdir", tmp_path / "run", "--config.eval.tasks=region_classification"]
    for source in ("data.train.scenes", "data.eval"):
        command += [f"--config.{source}.{field}" for field in ("kind=", f"path={coco}", "split=train")]
    first = flexrel(*command, "--config.total_steps=1")
    assert "4 of the 4 evaluation images are also in data.train.scenes" in first.err
    assert "held-out" not in first.out

    noise_image(coco / "train2017/2.jpg", seed=99)
    assert "other images under the same captions" in flexrel(*command, "--config.total_steps=2", status=1).err


def test_another_tokenizer_or_a_missing_key_is_named(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    (run / "tokenizer.model").write_bytes(SentencePieceTokenizer.train(["a cat"], 400).model)
    with pytest.raises(flexrel_jax.InputError, match="not the tokenizer that this run was trained with"):
        flexrel_jax.load(run)

    description = json.loads((run / "run.json").read_text())
    del description["labels"]
    (run / "run.json").write_text(json.dumps(description))
    with pytest.raises(flexrel_jax.InputError, match=r"run\.json.*labels: Field required"):
        flexrel_jax.load(run)


@pytest.mark.quick
def test_a_run_opens_although_its_data_has_a_path_that_is_not_utf8(tmp_path):
    folder = b"/data/caf\xe9".decode(errors="surrogateescape")
    config = ConfigFile("quickstart").load({"data.eval.path": folder})
    _, saved = random_model()
    workdir = Workdir(tmp_path)
    workdir.write_description(config, saved.tokenizer, {}, saved.facts)
    assert workdir.read_config().data.eval.path == folder


def test_a_full_disk_takes_a_few_lines_and_leaves_no_partial_checkpoint(tmp_path):
    process = start_flexrel("train", *TINY, NO_EVAL, "--config.total_steps=2", "--workdir", tmp_path)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    _, err = process.communicate(timeout=600)
    assert process.returncode == 1
    assert f"{tmp_path}/checkpoints: a checkpoint cannot be written" in err
    assert "Traceback" not in err
    assert len(err.splitlines()) < 20
    assert not list(Workdir(tmp_path).checkpoints.iterdir())
