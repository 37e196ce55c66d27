"""Lets one training job at a time write to a workdir."""

import errno
from typing import Self

import filelock
from etils import epath

from flexrel_jax.distributed import processes
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import is_remote, writing
from flexrel_jax.storage.lease import Lease

_LOCK_FILE = "train.lock"
_LEASE_FILE = "train.lease"
_NO_LOCKS_HERE = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # as some network file systems answer
_WAIT_SECONDS = 1  # outlasts another job's `check_free`


class RunLock:
    """Holds a workdir for the length of a `with` block. Every process of a job calls it, and the lead holds it.

    On a disk this is the operating system's lock, which ends with its process, however that dies. Where there is no
    such lock, as in a bucket, it is a `Lease`.
    """

    def __init__(self, folder: epath.Path) -> None:
        self._folder = folder
        self._held: filelock.BaseFileLock | Lease | None = None

    def __enter__(self) -> Self:
        if not processes.as_the_lead_finds(self._acquire):
            raise InputError(
                f"{self._folder}: another `flexrel train` is running there. Stop it, or use a new --workdir."
            )
        return self

    def __exit__(self, *exception: object) -> None:
        if self._held is not None:
            self._held.release()
            self._held = None

    def check_free(self) -> None:
        """Refuses a workdir that is in use, without making one that is not there."""
        if processes.as_the_lead_finds(self._was_ever_held):
            with self:
                pass

    def check_held(self) -> None:
        """Stops a job that stalled for so long that another one took it for dead, and took its workdir."""
        if isinstance(self._held, Lease) and not self._held.is_held():
            raise InputError(f"{self._folder}: another `flexrel train` has taken this run over, so this one stops.")

    def _was_ever_held(self) -> bool:
        return (self._folder / _LOCK_FILE).exists() or (self._folder / _LEASE_FILE).exists()

    def _acquire(self) -> bool:
        if is_remote(self._folder):
            return self._acquire_lease()
        # Filelock's own fallback is a file that a run killed on another host would leave behind for good.
        lock = filelock.FileLock(self._folder / _LOCK_FILE, timeout=_WAIT_SECONDS, fallback_to_soft=False)
        with writing(lock.lock_file):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                return False
            except OSError as error:
                if error.errno in _NO_LOCKS_HERE:
                    return self._acquire_lease()
                raise
        self._held = lock
        return True

    def _acquire_lease(self) -> bool:
        lease = Lease(self._folder / _LEASE_FILE)
        if not lease.acquire():
            return False
        self._held = lease
        return True
