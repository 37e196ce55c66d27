"""Masks on their way from a file through `prepare`, a train step and an evaluation."""

import json

import numpy as np

from tests.support.commands import NO_EVAL, TINY, losses
from tests.support.datasets import read_source


def test_masks_are_prepared_trained_on_and_evaluated(flexrel, scenes, tmp_path):
    regions = [{"mask": [0, 0, 96, 0, 0, 96], "caption": "upper", "style": "label"}, {"box": None, "caption": "all"}]
    lines = [json.dumps({"image": path.name, "regions": regions}) for path in sorted(scenes.iterdir())[:4]]
    (path := scenes / "masks.jsonl").write_text("\n".join(lines))
    flexrel("prepare", "--path", path, "--output", tmp_path / "prepared")
    stored, no_mask = read_source(tmp_path / "prepared")[0].masks
    np.testing.assert_array_equal(stored.cells(), read_source(path)[0].masks[0].cells())
    assert no_mask is None

    data = [
        f"--config.data.{source}.{field}"
        for source in ("train.scenes", "eval")
        for field in ("kind=regions", f"path={path}")
    ]
    for share, tasks in ((0, NO_EVAL), (1, "--config.eval.tasks=mask_classification")):
        settings = ["--config.total_steps=1", f"--config.data.mask_share={share}", tasks]
        flexrel("train", *TINY, *data, *settings, "--workdir", tmp_path / str(share))
    assert losses(tmp_path / "0") != losses(tmp_path / "1")
    scores = json.loads((tmp_path / "1/eval/results.json").read_text())["mask_classification"]
    assert scores == {"top1_mask": 1, "top1_box": 1, "top1_gain": 0}  # there is one class
