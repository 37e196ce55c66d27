import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image

from flexrel_jax.config.schema import Config, EvalConfig, ExtraTaskConfig
from flexrel_jax.evaluation.metrics.bootstrap import bootstrap
from flexrel_jax.evaluation.tasks.catalogue import check_names
from flexrel_jax.evaluation.tasks.user_task import Task
from flexrel_jax.evaluation.tasks.user_task_adapter import UserTaskAdapter
from flexrel_jax.inference.inputs import as_image
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.models import SCENES


class Scripted(Task):
    """Predicts and scores with the functions that its options give."""

    def __init__(self, predict, score=None):
        self._predict = predict
        self._score = score

    def predict(self, model, image, record):
        return self._predict(image, record)

    def score(self, predictions):
        return self._score(predictions)


class Constant(Task):
    def __init__(self, value):
        self.value = value

    def predict(self, model, image, record):
        return None if record.image_id == "val-0" else self.value

    def score(self, predictions):
        return {"mean": np.mean(predictions)}


class Unfinished(Task):
    def predict(self, model, image, record):
        return 1


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.setitem(sys.modules, "my_tasks", SimpleNamespace(**globals()))


def adapter(path="my_tasks.Scripted", **options):
    config = Config(eval=EvalConfig(extra_tasks={"my_task": ExtraTaskConfig(path, options)}))
    return UserTaskAdapter("my_task", config, SCENES, SkipReport())


def predict(task, records):
    return task.predict(SimpleNamespace(model=None), None, records)


def estimates_of(values, score):
    """Scores images whose predictions are these values."""
    remaining = iter(values)
    task = adapter(predict=lambda image, record: next(remaining), score=score)
    return task.score(None, predict(task, [SCENES[0]] * len(values))).estimates


@pytest.mark.quick
def test_the_interval_is_the_built_in_tasks_even_if_score_changes_its_input():
    values = np.random.default_rng(0).random(30).astype(np.float32)

    def score(predictions):
        return {"mean": np.mean([prediction.pop("values")[0] for prediction in predictions])}

    found = estimates_of([{"values": value[None], "right": value > 0.5} for value in values], score)
    expected = bootstrap(lambda weights: {"mean": np.average(values, weights=weights)}, len(values))
    assert found["mean"] == pytest.approx(expected["mean"])


@pytest.mark.quick
def test_a_metric_may_be_undefined_in_a_resample_or_on_the_data():
    def score(predictions):
        rare = [value for value in predictions if value]
        return {"mean_of_rare": sum(rare) / len(rare), "undefined": float("nan")}

    assert estimates_of([0, 0, 0, 7], score) == {"mean_of_rare": (7, 7, 7)}


@pytest.mark.quick
@pytest.mark.parametrize("scores", [0.5, None, {"a": "high"}, {"a": [1]}, {"a": np.ones(2)}, {1: 0.5}])
def test_scores_must_be_numbers_by_name(scores):
    with pytest.raises(InputError, match="'my_task' must give its scores as a dict from names to numbers"):
        estimates_of([1], lambda predictions: scores)


@pytest.mark.quick
def test_a_prediction_that_is_not_json_names_its_image_and_type():
    with pytest.raises(InputError, match=r"image train-0 that JSON cannot hold: it has a set"):
        predict(adapter(predict=lambda image, record: {"words": {"red"}}), [SCENES[0]])


@pytest.mark.quick
@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("my_tasks.Constant", "missing a required .*'value'"),
        ("my_tasks.Unfinished", "must define score"),
        ("my_tasks.predict", "must be a subclass of flexrel_jax.Task"),
        ("my_tasks.Absent", "Cannot import the task"),
    ],
)
def test_a_class_that_cannot_be_used_is_refused_at_once(path, message):
    with pytest.raises(InputError, match=message):
        adapter(path)


@pytest.mark.quick
@pytest.mark.parametrize("name", ["length_compliance", "../up", "a/b", "a b", "", "x" * 65])
def test_a_name_must_be_new_and_safe(name):
    with pytest.raises(InputError, match=r"eval\.extra_tasks"):
        check_names(EvalConfig(extra_tasks={name: ExtraTaskConfig("my_tasks.Constant")}))


@pytest.mark.quick
@pytest.mark.parametrize(("apply_exif", "size"), [(False, (40, 20)), (True, (20, 40))])
def test_the_model_sees_the_image_that_the_boxes_refer_to(tmp_path, apply_exif, size):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "turned.jpg", exif=exif)
    record = Record.without_regions("1", str(tmp_path / "turned.jpg"), apply_exif)
    task = adapter(predict=lambda image, record: [image.size, as_image(image).size])
    (prediction,) = predict(task, [record])
    assert json.loads(prediction["json"]) == [list(size)] * 2


@pytest.mark.quick
def test_an_unreadable_image_is_counted_and_left_out():
    task = adapter(predict=lambda image, record: 1)
    assert predict(task, [Record.without_regions("1", b"not an image")]) == [None]
    assert task.skips.counts == {"unreadable image": 1}


def test_predictions_follow_the_tasks_options_and_code(evaluate, monkeypatch):
    def run(value):
        tasks = {"my_task": {"path": "my_tasks.Constant", "options": {"value": value}}}
        return evaluate(f"--config.eval.extra_tasks={tasks}", tasks="length_compliance")

    first = run(1)
    assert list(first.results) == ["length_compliance", "my_task"] and first.results["my_task"] == {"mean": 1}
    assert first.details["tasks"]["my_task"]["images"] == 7
    assert run(2).results["my_task"] == {"mean": 2}
    monkeypatch.setattr(Constant, "predict", lambda *arguments: 3)
    assert run(2).results["my_task"] == {"mean": 3}
