"""Finds the best of a run's checkpoints, from the scores that it has logged."""

import math
from collections.abc import Iterable, Mapping

BEST = "best"  # stands for a step
HELD_OUT = "held_out"  # stands for a task, in the names of the losses on the evaluation data


def score_name(keep_best: str) -> str:
    """The `task.metric` that a config's `keep_best` names."""
    return keep_best.removeprefix("-")


def best_step(logged: Iterable[Mapping[str, float]], keep_best: str) -> int | None:
    """The step with the best score, or the latest of equals. None if no step has that score.

    Higher is better, except for a held-out loss, and for a name with a minus sign in front.
    """
    name = score_name(keep_best)
    sign = -1 if keep_best.startswith(("-", f"{HELD_OUT}.")) else 1
    scored = [(sign * entry[name], int(entry["step"])) for entry in logged if math.isfinite(entry.get(name, math.nan))]
    return max(scored)[1] if scored else None


def scores_in(entry: Mapping[str, float]) -> dict[str, float]:
    """The evaluation's part of a logged step. Only its names have a full stop."""
    return {name: value for name, value in entry.items() if "." in name}
