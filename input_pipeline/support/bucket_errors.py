"""Tells a failed request to a bucket from a fault of the file that it asked for."""

import contextlib
import sys
from collections.abc import Iterator

from flexrel_jax.input_pipeline.support.errors import InputError


class BucketError(InputError):
    """The network failed, or the bucket refused. It says nothing about the file that was asked for."""


@contextlib.contextmanager
def reaching_buckets() -> Iterator[None]:
    """Turns the failure of a request into one message that says where to look."""
    try:
        yield
    except Exception as error:
        if not _is_failed_request(error):
            raise
        reason = " ".join(str(error).split()) or type(error).__name__
        raise BucketError(
            f"A request to Cloud Storage failed: {reason}\n"
            "Check the network, and that this machine's account may read and write the bucket."
        ) from error


def _is_failed_request(error: Exception) -> bool:
    if "gcsfs" not in sys.modules:  # no bucket has been used
        return False
    import aiohttp
    from gcsfs.retry import HttpError
    from google.auth.exceptions import GoogleAuthError

    is_refusal = type(error) is OSError and str(error).startswith("Forbidden")  # gcsfs has no type for status 403
    return is_refusal or isinstance(error, HttpError | GoogleAuthError | aiohttp.ClientError)
