"""Runs a part of a benchmark in a process of its own, since JAX and PyTorch each keep the memory that they use."""

import json
import os
import pathlib
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

_ROOT = pathlib.Path(__file__).parents[1]


class Finished(NamedTuple):
    output: str
    seconds: float
    peak_bytes: int  # resident

    @property
    def result(self) -> Any:
        """The JSON on the last line of the output."""
        return json.loads(self.output.splitlines()[-1])


class Failed(SystemExit):
    """A process failed or ran out of time. Unless it is caught, that ends this one with the message."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(f"error: {message}")
        self.output = output


def run_module(
    module: str, *arguments: object, environment: Mapping[str, str] | None = None, timeout: float | None = None
) -> Finished:
    """Runs `python -m module` to its end, or for `timeout` seconds."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    variables = os.environ | dict(environment or {})
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=_ROOT, env=variables) as process:
        timer = threading.Timer(threading.TIMEOUT_MAX if timeout is None else timeout, process.kill)
        timer.daemon = True
        timer.start()
        assert process.stdout
        output = process.stdout.read()
        timed_out = timer.finished.is_set()
        timer.cancel()
        _, status, usage = os.wait4(process.pid, 0)  # which, unlike `wait`, tells the process's peak memory
    if status:
        cause = "ran out of time" if timed_out else f"ended with status {os.waitstatus_to_exitcode(status)}"
        raise Failed(f"{' '.join(command[2:])} {cause}.", output)
    return Finished(output, time.perf_counter() - start, resident_bytes(usage.ru_maxrss))


def resident_bytes(max_rss: int) -> int:
    return max_rss if sys.platform == "darwin" else max_rss * 1024  # Linux counts in KiB
