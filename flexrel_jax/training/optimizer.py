"""AdamW with warm-up and cosine decay, clipping, and per-weight freezing and multipliers."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import optax

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.weights import Weights


class TrainState(NamedTuple):
    """Everything that a train step updates, and that a checkpoint holds.

    Adam's moments are kept by weight name, not as an optax state, so checkpoints outlive optax's internals.
    """

    weights: Weights
    first_moments: Weights  # only for the weights that are trained
    second_moments: Weights


def multipliers(names: Iterable[str], rules: Sequence[tuple[str, float]], default: float) -> dict[str, float]:
    """Gives each weight's name the factor of the first (pattern, factor) rule that matches the whole name."""
    names = list(names)
    factors: dict[str, float] = {}
    for pattern, factor in rules:
        matched = [name for name in names if re.fullmatch(pattern, name)]
        if not matched:
            top_modules = ", ".join(sorted({name.split("/")[0] for name in names}))
            raise InputError(
                f"The optimizer's pattern '{pattern}' matches no whole weight name. Names start with: {top_modules}."
            )
        for name in matched:
            factors.setdefault(name, factor)
    return {name: factors.get(name, default) for name in names}


def warmup_cosine(peak: float, warmup_steps: int, total_steps: int) -> optax.Schedule:
    """Returns the learning rate as a function of the number of updates so far.

    The rate is never 0, so no step is wasted. Warm-up takes at most half of a short run.
    """
    schedule = optax.warmup_cosine_decay_schedule(
        init_value=0,
        peak_value=peak,
        warmup_steps=min(warmup_steps, total_steps // 2),
        decay_steps=total_steps + 1,
    )
    return lambda step: schedule(step + 1)


@dataclasses.dataclass(frozen=True)
class Optimizer:
    """AdamW with a learning rate and a weight decay for each weight."""

    schedule: optax.Schedule
    rates: dict[str, float]  # each trained weight's multiple of the schedule; frozen weights are absent
    decays: dict[str, float]  # multiplied by the rate, as in optax.adamw
    b1: float = 0.9
    b2: float = 0.95
    clip_norm: float = 1.0

    def trained(self, weights: Weights) -> Weights:
        """Returns the weights that are not frozen."""
        return {name: weights[name] for name in self.rates}

    def update(self, state: TrainState, gradients: Weights, step: jax.Array) -> TrainState:
        """Makes one update of the trained weights.

        Args:
            state: The weights and moments before the update.
            gradients: The gradient of each trained weight, not yet clipped.
            step: The number of updates before this one.
        """
        clipped, _ = optax.clip_by_global_norm(self.clip_norm).update(gradients, optax.EmptyState())
        adam_state = optax.ScaleByAdamState(count=step, mu=state.first_moments, nu=state.second_moments)
        directions, adam_state = optax.scale_by_adam(self.b1, self.b2).update(clipped, adam_state)
        scheduled_rate = self.schedule(step)
        weights = dict(state.weights)
        for name, weight in self.trained(state.weights).items():
            rate = scheduled_rate * self.rates[name]
            weights[name] = weight - rate * (directions[name] + self.decays[name] * weight)
        return TrainState(weights, first_moments=adam_state.mu, second_moments=adam_state.nu)
