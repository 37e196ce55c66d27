import json
import os
import pathlib
import subprocess
import sys
import zipfile

from tests.support.commands import NO_EVAL, TINY, losses
from tests.support.datasets import write_coco

ROOT = pathlib.Path(__file__).parents[2]


def on_coco(folder):
    flags = []
    for source in ("data.train.scenes", "data.eval"):
        flags += [f"--config.{source}.kind=coco", f"--config.{source}.path={folder}"]
    return flags


def python_files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*.py")}


def test_a_short_run_learns_lengths_and_relations(trained_run):
    results = json.loads((trained_run / "eval/results.json").read_text())
    assert results["length_compliance"]["exact"] > 0.9
    assert results["relational_retrieval"]["recall_at_1"] > 0.5
    assert (trained_run / "eval/samples.png").exists()


def test_cached_features_train_as_the_frozen_encoder_does_and_bad_images_are_reported(flexrel, tmp_path):
    (write_coco(tmp_path / "coco") / "train2017/2.jpg").write_bytes(b"not a picture")
    command = ["train", *TINY, *on_coco(tmp_path / "coco"), "--config.optimizer.frozen=encoder/.*", NO_EVAL]
    for cached in (True, False):
        workdir = tmp_path / str(cached)
        run = flexrel(
            *command, "--config.total_steps=3", f"--config.data.cache_features={cached}", "--workdir", workdir
        )
        assert "Skipped 1: unreadable image" in run.err
        assert "2.jpg: not an image" in run.err
        assert json.loads((workdir / "skipped.json").read_text())["unreadable image"]["count"] == 1
    assert abs(losses(tmp_path / "True")[-1] - losses(tmp_path / "False")[-1]) < 1e-3


def test_evaluation_needs_only_a_validation_split(flexrel, trained_run, tmp_path):
    data = on_coco(write_coco(tmp_path / "coco", "val2017"))
    flexrel("eval", *TINY, *data, "--workdir", trained_run, "--step=150", "--output", tmp_path)
    assert json.loads((tmp_path / "results.json").read_text()).keys() == {"region_classification", "length_compliance"}


def test_a_missing_folder_is_one_line(flexrel, tmp_path):
    run = flexrel("train", "--config", f"coco_small:data_dir={tmp_path}/absent", "--workdir", tmp_path, status=1)
    advice = f"To fetch it, run: flexrel download coco --output {tmp_path}/absent"
    assert run.err == f"error: {tmp_path}/absent: the COCO folder does not exist. {advice}\n"


def test_the_wheel_trains_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    installed = tmp_path / "site-packages"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installed)
    assert [path.name for path in installed.iterdir() if path.suffix != ".dist-info"] == ["flexrel_jax"]
    shipped = "flexrel_jax/shipped/flexrel-256m"
    assert sorted(os.listdir(installed / shipped)) == sorted(os.listdir(ROOT / shipped))  # noqa: PTH208
    assert python_files(installed / "flexrel_jax/input_pipeline") == python_files(ROOT / "flexrel_jax/input_pipeline")

    project = tmp_path / "project"
    project.mkdir()
    (project / "input_pipeline.py").write_text("raise SystemExit('the project has its own input_pipeline')")
    code = "import sys, flexrel_jax.cli.main as cli; print(cli.__file__); sys.exit(cli.main())"
    command = [sys.executable, "-c", code, "train", *TINY, NO_EVAL, "--config.total_steps=2", "--workdir=run"]
    printed = subprocess.check_output(command, cwd=project, env=os.environ | {"PYTHONPATH": str(installed)}, text=True)
    assert printed.startswith(str(installed))
    assert len(losses(project / "run")) == 2


def test_a_model_that_evaluation_needs_is_missed_before_training(flexrel, tmp_path):
    task = ["--config.eval.tasks=region_classification_sampled", f"--config.eval.text_tower={tmp_path / 'absent'}"]
    assert "absent: does not exist" in flexrel("train", *TINY, *task, "--workdir", tmp_path / "run", status=1).err
    assert not (tmp_path / "run").exists()
