"""A loss of one's own: a z-loss, which keeps the caption logits from drifting, added to the quickstart.

flexrel train --config examples/own_loss.py --workdir runs/z_loss
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from flexrel_jax import LossInputs, load_config


def z_loss(inputs: LossInputs, power: int = 2) -> Float[Array, " images"]:
    """How far the softmax's normaliser is from 1, averaged over each image's tokens."""
    log_normalisers = jax.nn.logsumexp(inputs.logits, axis=-1)
    penalties = jnp.where(inputs.has_target, jnp.abs(log_normalisers) ** power, 0)
    return penalties.sum(axis=1) / jnp.maximum(inputs.has_target.sum(axis=1), 1)


def get_config() -> ConfigDict:
    config = load_config("quickstart")
    config.extra_losses.z = {"path": "own_loss.z_loss", "weight": 0.01, "options": {"power": 2}}
    return config
