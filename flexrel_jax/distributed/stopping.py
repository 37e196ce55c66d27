"""Turns SIGTERM and Ctrl-C into a request to stop, which a long job meets when it is safe to."""

import contextlib
import ctypes
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import jax
from jax.experimental import multihost_utils

_STDERR = 2
_ONE_PRESS_SECONDS = 1  # a wrapper such as `timeout` passes Ctrl-C on, so one press may arrive twice

# JAX's handler of SIGTERM is written in C, so the `signal` module can neither see it nor put it back.
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
_handler_of_jax: int | None = None


@contextlib.contextmanager
def keeping_sigterm_for_training() -> Iterator[None]:
    """Sets aside the handler of SIGTERM that JAX installs as it connects, until a `TrainingStop` needs it.

    That handler only takes a note for the train loop, so anywhere else SIGTERM would be ignored.
    """
    global _handler_of_jax
    before = _get_handler(signal.SIGTERM)
    yield
    if jax.distributed.is_initialized():
        _handler_of_jax = _set_handler(signal.SIGTERM, before)


class StopSignals:
    """Notes the first SIGTERM or Ctrl-C in a `with` block. A second Ctrl-C raises `KeyboardInterrupt` as usual."""

    def __init__(self, on_first: Callable[[signal.Signals], None]) -> None:
        self.received: signal.Signals | None = None
        self._on_first = on_first
        self._received_at = 0.0
        self._previous_handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        for number in _signals_to_handle():
            self._previous_handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle(self, number: int, frame: object) -> None:
        if self.received is None:
            self.received = signal.Signals(number)
            self._received_at = time.monotonic()
            self._on_first(self.received)
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _ONE_PRESS_SECONDS:
            raise KeyboardInterrupt


class TrainingStop(StopSignals):
    """The request to stop training. Whichever process gets the signal, all of them stop at the same step."""

    def __init__(self) -> None:
        super().__init__(on_first=_announce_interrupt)

    def __enter__(self) -> Self:
        if _handler_of_jax:
            self._usual_handler = _set_handler(signal.SIGTERM, _handler_of_jax)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        if _handler_of_jax:
            _set_handler(signal.SIGTERM, self._usual_handler)

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Lets the signals end the process at once, during long work that has nothing to save."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def is_due(self, step: int) -> bool:
        """Says whether to stop after this step. Every process must ask at every step."""
        if jax.distributed.is_initialized():
            return multihost_utils.reached_preemption_sync_point(step)
        return self.received is not None


def exit_status(stopped_by: signal.Signals) -> int:
    """Gives the status by which a shell reports the signal, so that schedulers do not take the job for finished."""
    return 128 + stopped_by


def _signals_to_handle() -> list[signal.Signals]:
    if threading.current_thread() is not threading.main_thread():  # only the main thread may handle signals
        return []
    signals = []
    if not jax.distributed.is_initialized():  # or else its preemption service owns SIGTERM
        signals.append(signal.SIGTERM)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # a script's background job is not what Ctrl-C is aimed at
        signals.append(signal.SIGINT)
    return signals


def _announce_interrupt(received: signal.Signals) -> None:
    """Tells the user, and the job's other processes, that Ctrl-C was pressed."""
    if received != signal.SIGINT:
        return
    if jax.distributed.is_initialized():
        signal.raise_signal(signal.SIGTERM)
    # `print` fails in a signal handler if it has interrupted another print.
    os.write(_STDERR, b"\nSaving after this step. Press Ctrl-C again to quit without saving.\n")
