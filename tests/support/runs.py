"""Workdirs made without training."""

import dataclasses

from flexrel_jax.storage.checkpoints import WEIGHTS, Checkpoints
from flexrel_jax.storage.workdir import Workdir

DATA = {"scenes": {"images": 60, "content": "drawn", "weight": 1.0}}


def write_run(path, config, saved, step=1):
    """Stores a model as if a run of this config had trained it on `DATA`. It has no optimizer state."""
    workdir = Workdir(path)
    workdir.write_description(dataclasses.replace(config, model=saved.config), saved.tokenizer, DATA, saved.facts)
    with Checkpoints(workdir.checkpoints, keep_latest=1, keep_every_steps=0) as checkpoints:
        checkpoints.save(step, {WEIGHTS: saved.weights})
    return workdir
