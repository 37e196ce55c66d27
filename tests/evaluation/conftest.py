import json
from types import SimpleNamespace

import pytest

from tests.support.commands import QUICKSTART


@pytest.fixture
def evaluate(flexrel, trained_run, tmp_path):
    """Evaluates the trained model on drawn scenes, and gives what the command wrote."""

    def run(*flags, tasks, images=8, status=0):
        output = tmp_path / "eval"
        settings = [
            f"--config.eval.tasks={tasks}",
            f"--config.data.eval.max_images={images}",
            "--config.eval.images_per_device=4",
        ]
        command = ["eval", *QUICKSTART, *settings, *flags, "--output", output, "--model", trained_run]
        outcome = SimpleNamespace(folder=output, err=flexrel(*command, status=status).err)
        if status == 0:
            outcome.results = json.loads((output / "results.json").read_text())
            outcome.details = json.loads((output / "details.json").read_text())
        return outcome

    return run


@pytest.fixture
def saved_predictions(tmp_path):
    """Reads what `evaluate` saved for a task, in the order of the images."""

    def read(task):
        by_position = {}
        for path in tmp_path.glob(f"eval/predictions/{task}-*/part-*.json"):
            for key, prediction in json.loads(path.read_text())["predictions"].items():
                by_position[int(key.partition("-")[0])] = prediction
        return [by_position[position] for position in sorted(by_position)]

    return read


@pytest.fixture
def golden(shared):
    return lambda name: json.loads((shared / "golden" / name).read_text())
