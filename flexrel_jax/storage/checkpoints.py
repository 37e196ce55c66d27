"""Orbax checkpoints: one folder a step, with the weights apart from the optimizer's state."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util
from orbax.checkpoint import checkpoint_managers as policies

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.models.weights import Weights

WEIGHTS = "weights"
_COMMIT_MARK = "commit_success.txt"  # the last file that Orbax writes


def saved_steps(folder: epath.Path) -> list[int]:
    """The steps whose checkpoints are whole, in order."""
    if not folder.exists():
        return []
    return sorted(
        int(step.name) for step in folder.iterdir() if step.name.isdecimal() and (step / _COMMIT_MARK).exists()
    )


def _damaged(path: epath.Path, error: Exception) -> InputError:
    reason = str(error).strip().partition("\n")[0][:300]
    return InputError(f"{path}: the checkpoint cannot be read: {reason}. Move it away to use the one before.")


def read_weights(folder: epath.Path, step: int) -> Weights:
    """The weights as NumPy arrays, whatever mesh saved them."""
    path = folder / str(step) / WEIGHTS
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            tree = checkpointer.handler.metadata(path).tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), tree)
            return traverse_util.flatten_dict(checkpointer.restore(path, restore_args=as_numpy), sep="/")
    except Exception as error:  # Orbax raises many types, bare Exception among them
        raise _damaged(path.parent, error) from error


class Checkpoints:
    """Saves in the background; leaving the `with` block waits for the last save."""

    def __init__(self, folder: epath.Path, keep_latest: int, keep_every_steps: int) -> None:
        self._folder = folder
        keep: list[Any] = [policies.LatestN(keep_latest)]
        if keep_every_steps:
            keep.append(policies.EveryNSteps(keep_every_steps))
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(keep), cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._manager.close()

    def save(self, step: int, items: Mapping[str, Weights]) -> None:
        """Returns once the arrays are copied off the devices, so the next step may donate them."""
        args = {
            name: ocp.args.StandardSave(traverse_util.unflatten_dict(item, sep="/")) for name, item in items.items()
        }
        self._manager.save(step, args=ocp.args.Composite(**args), force=True)

    def restore(self, step: int, shapes: Mapping[str, Weights]) -> dict[str, Weights]:
        """Reads each array straight into the sharding that its shape names."""
        args = {
            name: ocp.args.StandardRestore(traverse_util.unflatten_dict(item, sep="/")) for name, item in shapes.items()
        }
        try:
            restored = self._manager.restore(step, args=ocp.args.Composite(**args))
        except Exception as error:
            raise _damaged(self._folder / str(step), error) from error
        return {name: traverse_util.flatten_dict(restored[name], sep="/") for name in shapes}


def discard_unfinished(folder: epath.Path) -> None:
    """Sets aside step folders with no commit mark, such as an interrupted copy, which Orbax would take for whole."""
    whole = saved_steps(folder)
    for step in list(folder.iterdir()) if folder.exists() else ():
        if step.name.isdecimal() and int(step.name) not in whole:
            aside = folder.parent / "unfinished_checkpoints"
            aside.mkdir(exist_ok=True)
            step.rename(aside / f"{step.name}-{len(list(aside.iterdir()))}")
