"""Weights as one flat dict from "path/like/names" to arrays, which rules, checkpoints and errors can all name."""

import hashlib
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.flexrel import FlexRel

Weights = dict[str, Any]

_NAMES_SHOWN = 8


def flatten(variables: Mapping[str, Any]) -> Weights:
    """Linen's nested variables as flat weights."""
    return traverse_util.flatten_dict(variables["params"], sep="/")


def variables(weights: Weights) -> dict[str, Any]:
    """Flat weights in the form that Linen's `apply` takes."""
    return {"params": traverse_util.unflatten_dict(weights, sep="/")}


def under(prefix: str, weights: Weights) -> Weights:
    return {name: value for name, value in weights.items() if name.startswith(prefix)}


def fingerprint(weights: Weights, *settings: object) -> str:
    """A short hash of the weights' values and of any settings that give them their meaning."""
    digest = hashlib.sha256(" ".join(map(str, settings)).encode())
    for name in sorted(weights):
        digest.update(np.ascontiguousarray(weights[name]).data)
    return digest.hexdigest()[:16]


def init_weights(model: FlexRel, key: jax.Array) -> Weights:
    return nn.unbox(flatten(model.init(key, method=FlexRel.every_output)))


def describe_weights(model: FlexRel) -> dict[str, nn.Partitioned]:
    """Every weight's shape (`.value`) and logical axes (`.names`), with nothing computed."""
    return flatten(jax.eval_shape(lambda: model.init(jax.random.key(0), method=FlexRel.every_output)))


def weight_shapes(module: nn.Module, *inputs: Any) -> Weights:
    return nn.unbox(flatten(jax.eval_shape(module.init, jax.random.key(0), *inputs)))


def check_weights(found: Weights, expected: Weights, origin: str) -> None:
    """Raises an error that names the weights that are missing, left over or of the wrong shape."""
    problems = [f"{name} is missing" for name in expected if name not in found]
    problems += [f"{name} is left over" for name in found if name not in expected]
    problems += [
        f"{name} has shape {tuple(found[name].shape)}, not {tuple(wanted.shape)}"
        for name, wanted in expected.items()
        if name in found and tuple(found[name].shape) != tuple(wanted.shape)
    ]
    if problems:
        more = f"; and {len(problems) - _NAMES_SHOWN} more" if len(problems) > _NAMES_SHOWN else ""
        raise InputError(f"{origin}: the weights do not fit the model: {'; '.join(problems[:_NAMES_SHOWN])}{more}.")
