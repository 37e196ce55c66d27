"""Worker processes, for work that Python's threads cannot share."""

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor


def usable_cores() -> int:
    """Counts the cores that this process may run on, which a scheduler may have made fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_pool(workers: int, set_up: Callable[[], None] | None = None) -> Executor:
    """Makes a pool of processes that end with this one. A single worker is a thread, which starts at once.

    Each process first calls `set_up`, which must be picklable.
    """
    if workers == 1:
        return ThreadPoolExecutor(1)
    # A fork would inherit the locks of JAX's and gcsfs's threads, and not the threads that release them.
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _set_up_worker, (set_up,))


def _set_up_worker(set_up: Callable[[], None] | None) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    warnings.simplefilter("ignore")  # each worker would repeat them
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if set_up:
        set_up()


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
