"""A disk that fills up, without the rights that mounting a small one would need."""

import contextlib
import resource


@contextlib.contextmanager
def full_disk(room):
    """Makes the system refuse every write that would take a file past `room` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
