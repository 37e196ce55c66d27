import json

import pytest

from flexrel_jax.training import flops
from tests.support.commands import NO_EVAL, TINY, losses
from tests.support.datasets import noise_image


def test_worker_processes_give_the_same_run_and_count_the_same_skips(flexrel, tmp_path):
    """The encoder is frozen, so the workers also have to find its cached features."""
    lines = [
        {"image": f"{number}.png", "regions": [{"box": None, "caption": f"tile {number}"}]} for number in range(20)
    ]
    (tmp_path / "regions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for number in range(20):
        noise_image(tmp_path / f"{number}.png", number)
    (tmp_path / "7.png").write_bytes(b"damaged")
    settings = [
        "data.train.scenes.kind=regions",
        f"data.train.scenes.path={tmp_path / 'regions.jsonl'}",
        "optimizer.frozen=encoder/.*",
    ]
    flags = [f"--config.{one}" for one in (*settings, "total_steps=4", "batch_size=12")]
    for workers in (1, 2):
        flexrel(
            "train", *TINY, NO_EVAL, *flags, f"--config.data.workers={workers}", "--workdir", tmp_path / str(workers)
        )
    assert losses(tmp_path / "1") == losses(tmp_path / "2")
    for workers in (1, 2):
        assert json.loads((tmp_path / f"{workers}/skipped.json").read_text())["unreadable image"]["count"] == 1


@pytest.mark.quick
def test_a_peak_that_was_measured_under_load_is_measured_again(monkeypatch):
    monkeypatch.setattr(flops, "_best_measured", {})
    measured = iter([10.0, 100.0, 20.0])
    monkeypatch.setattr(flops, "_measure_peak_flops", lambda dtype, size: next(measured))
    assert [flops.utilisation(reached, "float32") for reached in (5, 50, 60, 200)] == [0.5, 0.5, 0.6, 1]
