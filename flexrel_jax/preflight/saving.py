"""Checks that a job's hosts can save a checkpoint together in a folder, and read it back."""

import contextlib
import time
import uuid

import humanize
import jax
import jax.numpy as jnp
from etils import epath

from flexrel_jax.distributed import processes
from flexrel_jax.input_pipeline.support.bucket_errors import reaching_buckets
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import write_atomically
from flexrel_jax.preflight.findings import Finding
from flexrel_jax.storage.checkpoints import Checkpoints
from flexrel_jax.training.optimizer import TrainState

_NAME = "save and restore"
_ADVICE = ["a --workdir that every host can write to, such as a bucket"]


def try_saving(workdir: epath.Path, state: TrainState, shapes: TrainState) -> Finding:
    """Saves and restores a state in a new folder of the workdir, and deletes that folder."""
    folder = epath.Path(processes.gather(str(workdir / f"check-{uuid.uuid4().hex[:8]}"))[0])
    try:
        if problem := _why_not_shared(folder):
            return Finding(_NAME, passed=False, detail=problem, advice=_ADVICE)
        start = time.perf_counter()
        with Checkpoints(folder / "checkpoints", keep_latest=1, keep_every_steps=0) as checkpoints:
            checkpoints.save(1, state._asdict())
            checkpoints.wait()
            seconds = time.perf_counter() - start
            restored = TrainState(**checkpoints.restore(1, shapes._asdict()))
        processes.barrier("restored")
    finally:
        with contextlib.suppress(OSError, InputError), reaching_buckets():  # it may never have been made
            if processes.is_lead():
                folder.rmtree()
    if not _are_equal(state, restored):
        return Finding(_NAME, passed=False, detail=f"what was read back from {workdir} differs", advice=_ADVICE)
    size = humanize.naturalsize(sum(array.nbytes for array in jax.tree.leaves(state)))
    return Finding(_NAME, passed=True, detail=f"{size} saved in {workdir} in {seconds:.1f} s")


def _why_not_shared(folder: epath.Path) -> str:
    """Has every process write a file and look for the others', since Orbax would wait long for one that cannot."""
    marks = [folder / f"process-{number}" for number in range(jax.process_count())]
    problem = ""
    try:
        with reaching_buckets():
            write_atomically(marks[jax.process_index()], b"")
    except InputError as error:
        problem = str(error).partition("\n")[0]
    if problem := next(filter(None, processes.gather(problem)), ""):
        return problem
    if processes.as_the_lead_finds(lambda: set(marks) <= set(folder.iterdir())):
        return ""
    return f"{folder.parent} is not the same folder on every host"


@jax.jit
def _are_equal(first: TrainState, second: TrainState) -> jax.Array:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return jnp.stack([jnp.array_equal(one, other, equal_nan=True) for one, other in pairs]).all()
