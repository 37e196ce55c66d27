"""A sweep's results, as a CSV table and a plot."""

import math
from collections.abc import Sequence
from typing import Any

from etils import epath

from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.validation import as_stored
from flexrel_jax.input_pipeline.formats.spreadsheets import write_csv
from flexrel_jax.pictures.figures import new_figure, save_figure
from flexrel_jax.training.sweep import SweepRun

HEADLINES = (
    "region_classification.top1",
    "length_compliance.exact",
    "relational_retrieval.caption_similarity",
    "dense_captioning.map",
)


def swept_keys(runs: Sequence[SweepRun]) -> list[str]:
    return list(dict.fromkeys(key for run in runs for key in run.settings))


def write_table(runs: Sequence[SweepRun], folder: epath.Path) -> list[dict[str, Any]]:
    """Writes `sweep.csv` and `sweep.png`, and returns the table's rows."""
    rows = []
    for run in runs:
        config, last = flatten_keys(as_stored(run.config)), (run.losses() or [{}])[-1]
        settings = {key: config.get(key) for key in swept_keys(runs)}
        progress = {"status": run.status, "step": last.get("step"), "loss": last.get("loss")}
        rows.append({"run": run.index, **settings, **progress, **run.scores(), "workdir": run.workdir.path.name})
    write_csv(folder / "sweep.csv", rows)
    _plot(runs, rows, folder / "sweep.png")
    return rows


def _plot(runs: Sequence[SweepRun], rows: Sequence[dict[str, Any]], path: epath.Path) -> None:
    scores = [name for name in HEADLINES if any(name in row for row in rows)]
    figure = new_figure(5 + 3 * len(scores), 3.6 + 0.2 * len(runs))
    curves, *panels = figure.subplots(1, 1 + len(scores), squeeze=False, width_ratios=[5] + [3] * len(scores))[0]
    for run in runs:
        losses = run.losses()
        points = [entry["step"] for entry in losses], [entry["caption_loss"] for entry in losses]
        curves.plot(*points, marker=".", color=f"C{run.index}", label=f"{run.index}: {run.label}")
    curves.set(title="caption loss", xlabel="step")
    for name, panel in zip(scores, panels, strict=True):
        values = [row.get(name, math.nan) for row in rows]
        bars = panel.bar([str(run.index) for run in runs], values, color=[f"C{run.index}" for run in runs])
        panel.bar_label(bars, fmt="%.3f", fontsize=8)
        panel.set(title=name.replace(".", "\n"), xlabel="run")
        panel.margins(y=0.1)
    figure.legend(loc="outside lower left", frameon=False)
    save_figure(figure, path)
