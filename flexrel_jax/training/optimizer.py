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
    """Adam's moments are kept by weight name, not as an optax state, so checkpoints outlive optax's internals."""

    weights: Weights
    first_moments: Weights  # only for the weights that are trained
    second_moments: Weights


def multipliers(names: Iterable[str], rules: Sequence[tuple[str, float]], default: float) -> dict[str, float]:
    """Gives each name the factor of the first pattern that matches all of it."""
    names = list(names)
    for pattern, _ in rules:
        if not any(re.fullmatch(pattern, name) for name in names):
            parts = ", ".join(sorted({name.partition("/")[0] for name in names}))
            raise InputError(
                f"The optimizer's pattern '{pattern}' matches no whole weight name. Names start with: {parts}."
            )
    return {name: next((factor for pattern, factor in rules if re.fullmatch(pattern, name)), default) for name in names}


def warmup_cosine(peak: float, warmup_steps: int, total_steps: int) -> optax.Schedule:
    """The rate of update 0, 1 ...; never 0, so no step is wasted. Warm-up takes at most half of a short run."""
    schedule = optax.warmup_cosine_decay_schedule(0, peak, min(warmup_steps, total_steps // 2), total_steps + 1)
    return lambda step: schedule(step + 1)


@dataclasses.dataclass(frozen=True)
class Optimizer:
    schedule: optax.Schedule
    rates: dict[str, float]  # each trained weight's multiple of the schedule; frozen weights are absent
    decays: dict[str, float]  # multiplied by the rate, as in optax.adamw
    b1: float = 0.9
    b2: float = 0.95
    clip_norm: float = 1.0

    def trained(self, weights: Weights) -> Weights:
        return {name: weights[name] for name in self.rates}

    def update(self, state: TrainState, gradients: Weights, step: jax.Array) -> TrainState:
        """`step` is the number of updates before this one."""
        gradients, _ = optax.clip_by_global_norm(self.clip_norm).update(gradients, optax.EmptyState())
        adam = optax.ScaleByAdamState(step, state.first_moments, state.second_moments)
        directions, adam = optax.scale_by_adam(self.b1, self.b2).update(gradients, adam)
        rate = self.schedule(step)
        updated = {
            name: weight - rate * self.rates[name] * (directions[name] + self.decays[name] * weight)
            for name, weight in self.trained(state.weights).items()
        }
        return TrainState(state.weights | updated, adam.mu, adam.nu)
