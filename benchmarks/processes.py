"""Runs a part of a benchmark in a process of its own, since JAX and PyTorch each keep the memory that they use."""

import os
import pathlib
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import NamedTuple

_ROOT = pathlib.Path(__file__).parents[1]


class Finished(NamedTuple):
    last_line: str  # of its standard output
    seconds: float
    peak_bytes: int  # resident


def run_module(module: str, *arguments: object, environment: Mapping[str, str] | None = None) -> Finished:
    """Runs `python -m module` to its end, and exits if it fails."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    start = time.perf_counter()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, cwd=_ROOT, env=os.environ | dict(environment or {})
    ) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"error: {' '.join(command[1:])} ended with status {os.waitstatus_to_exitcode(status)}.")
    return Finished(output.strip().rpartition("\n")[2], seconds, resident_bytes(usage.ru_maxrss))


def resident_bytes(max_rss: int) -> int:
    return max_rss if sys.platform == "darwin" else max_rss * 1024  # Linux counts in KiB
