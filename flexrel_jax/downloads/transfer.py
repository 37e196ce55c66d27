"""Fetches one file over HTTP. A broken transfer carries on where it stopped, now or in a later run."""

import logging
import pathlib
import time
from collections.abc import Iterable
from http import HTTPStatus

import httpx2

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import writing
from flexrel_jax.input_pipeline.support.progress import byte_progress

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 60
_PAUSES_IN_SECONDS = (1, 4)  # between tries that bring nothing new
_AS_STORED = {"Accept-Encoding": "identity"}  # a range counts the bytes that are sent, so they must be the file's


def published_size(url: str) -> int:
    """Asks a server for a file's size. Gives 0 if it does not say."""
    try:
        response = httpx2.head(url, headers=_AS_STORED, follow_redirects=True, timeout=5)
    except (httpx2.HTTPError, httpx2.InvalidURL):
        return 0
    return _length(response) if response.is_success else 0


def fetch(url: str, path: pathlib.Path) -> None:
    """Downloads a file to `path`, which appears only once it is whole."""
    partial = path.with_name(f"{path.name}.partial")
    version = path.with_name(f"{path.name}.version")
    pauses = list(_PAUSES_IN_SECONDS)
    most_received = _size(partial)
    while True:
        try:
            _fetch_the_rest(url, partial, version)
            break
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            if _size(partial) > most_received:
                most_received = _size(partial)
                pauses = list(_PAUSES_IN_SECONDS)
            if not (pauses and _may_pass(error)):
                raise InputError(
                    f"{url}: did not download: {_reason(error)}. Run the same command to carry on, or give a "
                    f"--mirror, or get the file another way and save it as {path}"
                ) from error
            logger.warning("%s: %s. Trying again.", path.name, _reason(error))
            time.sleep(pauses.pop(0))
    partial.replace(path)
    version.unlink(missing_ok=True)


def _fetch_the_rest(url: str, partial: pathlib.Path, version: pathlib.Path) -> None:
    """Adds to a partial file. The server sends all of it again if it has changed since, or cannot send a part."""
    received = _size(partial)
    headers = dict(_AS_STORED)
    if received:
        headers["Range"] = f"bytes={received}-"
        if _size(version):
            headers["If-Range"] = version.read_text()

    with httpx2.stream("GET", url, headers=headers, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as response:
        if received and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left to send; the caller checks the content
        response.raise_for_status()
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            received = 0
        total = received + _length(response) if _length(response) else None
        with writing(partial):
            version.write_text(response.headers.get("Last-Modified", ""))
            _write(byte_progress(response.iter_bytes(), partial.stem, total, received), partial, received)


def _write(chunks: Iterable[bytes], path: pathlib.Path, start: int) -> None:
    with path.open("ab" if start else "wb") as file:
        file.writelines(chunks)


def _size(path: pathlib.Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _length(response: httpx2.Response) -> int:
    return int(response.headers.get("Content-Length", 0))


def _may_pass(error: Exception) -> bool:
    if isinstance(error, httpx2.HTTPStatusError):
        return error.response.is_server_error or error.response.status_code == HTTPStatus.TOO_MANY_REQUESTS
    return isinstance(error, httpx2.TransportError)


def _reason(error: Exception) -> str:
    if isinstance(error, httpx2.HTTPStatusError):
        return f"the server answered {error.response.status_code} {error.response.reason_phrase}"
    return str(error).rstrip(".") or type(error).__name__
