"""Orbax checkpoints: one folder a step, with the weights apart from the optimizer's state."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import humanize
import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import traverse_util
from orbax.checkpoint import checkpoint_managers as policies

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import CannotWrite, is_remote, writing
from flexrel_jax.models.weights import Weights

WEIGHTS = "weights"
_COMMIT_MARK = "commit_success.txt"  # the last file that Orbax writes
_MAX_REASON_LENGTH = 300


def saved_steps(folder: epath.Path) -> list[int]:
    """Returns the steps whose checkpoints are whole, in order."""
    return sorted(int(step_folder.name) for step_folder in _step_folders(folder) if _is_whole(step_folder))


def discard_unfinished(folder: epath.Path) -> None:
    """Sets aside step folders with no commit mark, such as an interrupted copy, which Orbax would take for whole.

    In a bucket they are deleted. There they are what a killed save leaves, and moving a folder means copying it.
    """
    aside = folder.parent / "unfinished_checkpoints"
    for step_folder in _step_folders(folder):
        if _is_whole(step_folder):
            continue
        if is_remote(folder):
            step_folder.rmtree()
        else:
            aside.mkdir(exist_ok=True)
            number = len(list(aside.iterdir()))  # the same step may be set aside more than once
            step_folder.rename(aside / f"{step_folder.name}-{number}")


def read_weights(folder: epath.Path, step: int) -> Weights:
    """Reads a step's weights as NumPy arrays, whatever mesh saved them."""
    step_folder = folder / str(step)
    try:
        with ocp.PyTreeCheckpointer() as checkpointer:
            stored = checkpointer.handler.metadata(step_folder / WEIGHTS).tree
            as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), stored)
            return _flatten(checkpointer.restore(step_folder / WEIGHTS, restore_args=as_numpy))
    except Exception as error:  # Orbax raises many types, bare Exception among them
        raise _damaged(step_folder, error) from error


class _OneStep:
    """An Orbax preservation policy for a step that changes as the run goes on."""

    step: int | None = None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        return [checkpoint.step == self.step for checkpoint in checkpoints]


class Checkpoints:
    """Saves and restores a run's state. It saves in the background; leaving the `with` block waits for the last save.

    A checkpoint has named items, such as "weights", and each item is a flat dict of arrays.
    """

    def __init__(self, folder: epath.Path, keep_latest: int, keep_every_steps: int) -> None:
        """Older checkpoints than the `keep_latest` are deleted, apart from multiples of `keep_every_steps`."""
        self._folder = folder
        self._best = _OneStep()
        keep: list[Any] = [policies.LatestN(keep_latest), self._best]
        if keep_every_steps:
            keep.append(policies.EveryNSteps(keep_every_steps))
        options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(keep), cleanup_tmp_directories=True
        )
        with writing(folder):
            self._manager = ocp.CheckpointManager(folder, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._saving():
            self._manager.close()

    def save(self, step: int, items: Mapping[str, Weights]) -> None:
        """Starts to save a step. It returns once the arrays are off the devices, so the next step may donate them."""
        requests = {name: ocp.args.StandardSave(_nest(item)) for name, item in items.items()}
        with self._saving():
            self._manager.wait_until_finished()
            self._check_room([array.nbytes for array in jax.tree.leaves(items)])
            self._manager.save(step, args=ocp.args.Composite(**requests), force=True)

    def keep_as_best(self, step: int | None) -> None:
        """Keeps this step from being deleted, in place of the one that was best before."""
        self._best.step = step

    def wait(self) -> None:
        """Returns once the last save is whole."""
        with self._saving():
            self._manager.wait_until_finished()

    def _check_room(self, array_sizes: list[int]) -> None:
        """Finds a full disk first, as Orbax's threads print a traceback for each array that they cannot write."""
        if is_remote(self._folder):
            return
        needed = sum(array_sizes)
        free = shutil.disk_usage(self._folder).free
        if free < needed:
            raise OSError(
                f"it takes {humanize.naturalsize(needed)}, and the disk has {humanize.naturalsize(free)} left"
            )
        with tempfile.TemporaryFile(dir=self._folder) as probe:
            probe.truncate(max(array_sizes))  # a limit on the size of a file

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """Reports a failed save in one line, and frees the space that it took. An earlier save may be the one."""
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore raises ValueError for a full disk
            for partial in self._folder.glob("*.orbax-checkpoint-tmp*"):
                partial.rmtree(missing_ok=True)
            steps = saved_steps(self._folder)
            kept = f"Step {steps[-1]} is whole" if steps else "There is no earlier one"
            raise CannotWrite(
                f"{self._folder}: a checkpoint cannot be written: {_reason(error)}. {kept}. "
                "Make room, and run the same command to carry on."
            ) from error

    def restore(self, step: int, shapes: Mapping[str, Weights]) -> dict[str, Weights]:
        """Reads each item's arrays straight into the shardings that their shapes name."""
        requests = {name: ocp.args.StandardRestore(_nest(item)) for name, item in shapes.items()}
        try:
            restored = self._manager.restore(step, args=ocp.args.Composite(**requests))
        except Exception as error:  # as in `read_weights`
            raise _damaged(self._folder / str(step), error) from error
        return {name: _flatten(restored[name]) for name in shapes}


def _step_folders(folder: epath.Path) -> list[epath.Path]:
    if not folder.exists():
        return []
    return [entry for entry in folder.iterdir() if entry.name.isdecimal()]


def _is_whole(step_folder: epath.Path) -> bool:
    return (step_folder / _COMMIT_MARK).exists()


def _nest(weights: Weights) -> dict[str, Any]:
    return traverse_util.unflatten_dict(weights, sep="/")


def _flatten(tree: dict[str, Any]) -> Weights:
    return traverse_util.flatten_dict(tree, sep="/")


def _reason(error: Exception) -> str:
    return str(error).strip().split("\n")[0][:_MAX_REASON_LENGTH]


def _damaged(step_folder: epath.Path, error: Exception) -> InputError:
    return InputError(
        f"{step_folder}: the checkpoint cannot be read: {_reason(error)}. Move it away to use the one before."
    )
