import math
import pathlib
import shutil

import pytest

from tests.support.commands import NO_EVAL, TINY, read_lines

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/own_loss.py"


def test_the_term_is_logged_weighted_and_trained(flexrel, tmp_path):
    settings = ["--config.total_steps=20", "--config.extra_losses.z.weight=0.5", *TINY[2:], NO_EVAL]
    flexrel("train", "--config", shutil.copy(EXAMPLE, tmp_path), *settings, "--workdir", tmp_path / "run")
    first, *_, last = read_lines(tmp_path / "run/metrics.jsonl")
    assert first["z_loss"] == pytest.approx(math.log(512) ** 2, rel=0.05)  # 512 logits that start near 0
    assert first["loss"] == pytest.approx(
        first["caption_loss"] + 0.05 * first["relational_loss"] + 0.5 * first["z_loss"]
    )
    assert last["z_loss"] < 0.95 * math.log(512) ** 2


@pytest.mark.parametrize(
    ("change", "message"),
    [("path=own_loss.zloss", "Cannot import the loss 'own_loss.zloss'"), ("options.powr=3", "'powr'")],
)
def test_a_mistake_is_named(flexrel, tmp_path, change, message):
    settings = [f"--config.extra_losses.z.{change}", *TINY[2:], "--workdir", tmp_path]
    assert message in flexrel("train", "--config", EXAMPLE, *settings, status=1).err
