"""A lock for storage that has none, such as a bucket: a file that its holder keeps rewriting while it lives."""

import contextlib
import logging
import os
import socket
import threading
import time
import uuid

from etils import epath

from flexrel_jax.input_pipeline.support.files import CannotWrite, write_atomically

logger = logging.getLogger(__name__)

_RENEWAL_SECONDS = 10.0
_RENEWALS_MISSED_BY_THE_DEAD = 4
_LOOKS_PER_RENEWAL = 5


class Lease:
    """One process's claim on a lease file. No clocks are compared, so the hosts need not agree on the time.

    The file has two lines: who holds the lease, and a random mark that each renewal changes.
    """

    def __init__(self, path: epath.Path, renewal_seconds: float = _RENEWAL_SECONDS) -> None:
        self._path = path
        self._renewal_seconds = renewal_seconds
        self._look_seconds = renewal_seconds / _LOOKS_PER_RENEWAL
        self._name = f"process {os.getpid()} on {socket.gethostname()}, claim {uuid.uuid4().hex}\n".encode()
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def acquire(self) -> bool:
        """Takes the lease and keeps it alive in the background. Returns False if a living process has it."""
        if self._is_being_renewed():
            return False
        self._renew()
        time.sleep(self._look_seconds)  # of two processes that write at once, only the later one finds its name
        if not self.is_held():
            return False
        self._renewer.start()
        return True

    def is_held(self) -> bool:
        """Says whether the lease is still ours. A process that stalls for long can lose it to another."""
        return self._read().startswith(self._name)

    def release(self) -> None:
        self._released.set()
        self._renewer.join()
        if self.is_held():
            self._path.unlink()

    def _is_being_renewed(self) -> bool:
        """Watches a lease that is there until it changes, is released, or has been left alone for too long."""
        first_seen = self._read()
        if not first_seen:
            return False
        patience = _RENEWALS_MISSED_BY_THE_DEAD * self._renewal_seconds
        logger.info("Waiting up to %.0f seconds to see whether the process that wrote %s lives", patience, self._path)
        for _ in range(_RENEWALS_MISSED_BY_THE_DEAD * _LOOKS_PER_RENEWAL):
            time.sleep(self._look_seconds)
            content = self._read()
            if content != first_seen:
                return bool(content)
        return False

    def _keep_renewing(self) -> None:
        while not self._released.wait(self._renewal_seconds):
            with contextlib.suppress(OSError, CannotWrite):  # the next renewal may get through
                if not self.is_held():
                    return
                self._renew()

    def _renew(self) -> None:
        write_atomically(self._path, self._name + uuid.uuid4().hex.encode())

    def _read(self) -> bytes:
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            return b""
