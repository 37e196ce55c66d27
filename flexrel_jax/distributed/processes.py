"""Joins the processes of a multi-host job, and lets them agree."""

import atexit
import contextlib
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax._src.distributed import global_state  # JAX has no public way to its coordination service
from jax.experimental import multihost_utils

from flexrel_jax.distributed import gpus, stopping
from flexrel_jax.distributed.environment import has_tpu_chips, on_tpu_host
from flexrel_jax.input_pipeline.support.errors import InputError

_LONGEST_WAIT_MS = 7 * 24 * 3600 * 1000  # a host that dies is noticed by its heartbeat, and not by this
_barrier_numbers = itertools.count()


@contextlib.contextmanager
def joined(coordinator: str | None, process_count: int | None, process_id: int | None) -> Iterator[None]:
    """Makes this process part of its job for the length of the block.

    The job is that of the flags if they are given, else the Slurm step or the TPU slice if this is one. Otherwise the
    process stays alone.
    """
    with stopping.keeping_sigterm_for_training():
        _connect(coordinator, process_count, process_id)
    if not is_lead():
        logging.getLogger("flexrel_jax").setLevel(logging.WARNING)
        logging.getLogger("flexrel_jax.input_pipeline").setLevel(logging.ERROR)
    gather("connected")  # CPU collectives give up if their first use finds the processes far apart
    try:
        yield
    except (Exception, KeyboardInterrupt):
        # JAX's own exit handler would wait five minutes for the other processes, which are waiting for this one.
        if jax.process_count() > 1:
            atexit.register(os._exit, 1)
        raise


def _connect(coordinator: str | None, process_count: int | None, process_id: int | None) -> None:
    flags = (coordinator, process_count, process_id)
    if any(flag is not None for flag in flags):
        if coordinator is None or process_count is None or process_id is None or not 0 <= process_id < process_count:
            raise InputError("Give --coordinator HOST:PORT, --num-processes N and --process-id 0..N-1 together.")
        jax.distributed.initialize(coordinator, process_count, process_id, cluster_detection_method="deactivate")
        _take_own_gpus()
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", "1")) > 1:
        jax.distributed.initialize(cluster_detection_method="slurm")
        _take_own_gpus()
    elif on_tpu_host():
        jax.distributed.initialize()
    elif has_tpu_chips() and jax.config.values["jax_platforms"] != "cpu":
        raise InputError(
            "This host has TPU chips, and JAX cannot use them. In the FlexRel folder, run: pip install '.[tpu]'\n"
            "To run on its CPU alone, set JAX_PLATFORMS=cpu."
        )


def _take_own_gpus() -> None:
    """Limits this process to its share of its host's GPUs. It must come before anything that uses a device."""
    client: Any = global_state.client
    client.key_value_set(f"flexrel/seats/{global_state.process_id}", json.dumps(gpus.own_seat()))
    _meet("seated")
    stated = dict(client.key_value_dir_get("flexrel/seats"))
    seats = [gpus.Seat(*json.loads(stated[f"flexrel/seats/{number}"])) for number in range(len(stated))]
    share = gpus.share_of_gpus(seats, global_state.process_id)
    if share and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, share)))


def is_lead() -> bool:
    """Says whether this is the one process that writes logs and results."""
    return jax.process_index() == 0


def barrier(name: str) -> None:
    """Waits until every process has reached the barrier of this name, however long one of them takes.

    The devices' own collectives give up within minutes, so this comes before any that follows long work on one host.
    """
    if jax.process_count() > 1:
        _meet(name)


def _meet(name: str) -> None:
    client: Any = global_state.client
    client.wait_at_barrier(f"flexrel/{next(_barrier_numbers)}/{name}", _LONGEST_WAIT_MS)


def gather(value: Any) -> list[Any]:
    """Gives every process the values of all of them, in process order. A value must be JSON-serialisable."""
    if jax.process_count() == 1:
        return [value]
    barrier("gather")
    payload = np.frombuffer(json.dumps(value).encode(), np.uint8)
    sizes = multihost_utils.process_allgather(np.int32(len(payload)))
    padded = np.pad(payload, (0, sizes.max() - len(payload)))
    payloads = multihost_utils.process_allgather(padded)
    return [json.loads(row[:size].tobytes()) for row, size in zip(payloads, sizes, strict=True)]


def as_the_lead_finds(question: Callable[[], bool]) -> bool:
    """Lets only the lead process answer a question, and gives every process its answer."""
    answer = question() if is_lead() else False
    return gather(answer)[0]
