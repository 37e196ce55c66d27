"""A sweep's results, as a CSV table and a plot."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from etils import epath

from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.validation import as_stored
from flexrel_jax.input_pipeline.formats.spreadsheets import write_csv
from flexrel_jax.pictures.figures import new_figure, save_figure
from flexrel_jax.storage.best_checkpoint import best_step, score_name, scores_in
from flexrel_jax.training.sweep import SweepRun

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The scores that are plotted and printed. The table has all of them.
HEADLINES = (
    "held_out.loss",
    "caption_truth.true",
    "region_classification.top1",
    "length_compliance.exact",
    "relational_retrieval.caption_similarity",
    "dense_captioning.map",
)
_LOSS_PANEL_INCHES = 5
_SCORE_PANEL_INCHES = 3


def swept_keys(runs: Sequence[SweepRun]) -> list[str]:
    """Returns the config keys that any run sets, in the order in which they first appear."""
    settings: dict[str, Any] = {}
    for run in runs:
        settings |= run.settings
    return list(settings)


def write_table(runs: Sequence[SweepRun], folder: epath.Path) -> list[dict[str, Any]]:
    """Writes `sweep.csv` and `sweep.png`, and returns the table's rows."""
    keys = swept_keys(runs)
    rows = [_table_row(run, keys) for run in runs]
    write_csv(folder / "sweep.csv", rows)
    _plot(runs, rows, folder / "sweep.png")
    return rows


def _table_row(run: SweepRun, keys: Sequence[str]) -> dict[str, Any]:
    config = flatten_keys(as_stored(run.config))
    logged = run.workdir.read_metrics()
    evaluated = [entry for entry in logged if scores_in(entry)]
    last_logged = logged[-1] if logged else {}
    return {
        "run": run.index,
        **{key: config.get(key) for key in keys},
        "status": run.status,
        "step": last_logged.get("step"),
        "loss": last_logged.get("loss"),
        **(scores_in(evaluated[-1]) if evaluated else {}),
        **run.scores(),
        "best_step": best_step(evaluated, run.config.keep_best),
        **_mid_run_scores(run, evaluated),
        "workdir": run.workdir.path.name,
    }


def _mid_run_scores(run: SweepRun, evaluated: Sequence[dict[str, float]]) -> dict[str, float]:
    """Gives the headline scores and the run's `keep_best` at each evaluation but the last, as `task.metric@step`."""
    names = (score_name(run.config.keep_best), *HEADLINES)
    scores: dict[str, float] = {}
    for entry in evaluated:
        if entry["step"] < run.config.total_steps:
            scores |= {f"{name}@{entry['step']}": entry[name] for name in names if name in entry}
    return scores


def _plot(runs: Sequence[SweepRun], rows: Sequence[dict[str, Any]], path: epath.Path) -> None:
    """Draws the loss curves, and beside them a bar chart for each headline score that a run has."""
    score_names = [name for name in HEADLINES if any(name in row for row in rows)]
    widths = [_LOSS_PANEL_INCHES] + [_SCORE_PANEL_INCHES] * len(score_names)
    height = 3.6 + 0.2 * len(runs)  # the legend has a line for each run
    figure = new_figure(sum(widths), height)
    loss_panel, *score_panels = figure.subplots(1, len(widths), squeeze=False, width_ratios=widths)[0]
    _draw_losses(loss_panel, runs)
    for name, panel in zip(score_names, score_panels, strict=True):
        _draw_scores(panel, name, runs, [row.get(name, math.nan) for row in rows])
    figure.legend(loc="outside lower left", frameon=False)
    save_figure(figure, path)


def _draw_losses(panel: "Axes", runs: Sequence[SweepRun]) -> None:
    for run in runs:
        logged = run.workdir.read_metrics()
        steps = [entry["step"] for entry in logged]
        losses = [entry.get("caption_loss", math.nan) for entry in logged]
        panel.plot(steps, losses, marker=".", color=_colour(run), label=f"{run.index}: {run.label}")
    panel.set(title="caption loss", xlabel="step")


def _draw_scores(panel: "Axes", name: str, runs: Sequence[SweepRun], scores: Sequence[float]) -> None:
    bars = panel.bar([str(run.index) for run in runs], scores, color=[_colour(run) for run in runs])
    panel.bar_label(bars, fmt="%.3f", fontsize=8)
    panel.set(title=name.replace(".", "\n"), xlabel="run")
    panel.margins(y=0.1)


def _colour(run: SweepRun) -> str:
    """Gives a run the same colour of Matplotlib's cycle in every panel."""
    return f"C{run.index}"
