"""Runs `flexrel` in processes of its own."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys

import pytest

QUICKSTART = ["--config", "quickstart"]
# A model that compiles in a few seconds.
TINY = [
    *QUICKSTART,
    "--config.batch_size=8",
    "--config.log_steps=1",
    "--config.model.image_size=16",
    "--config.model.encoder.depth=1",
    "--config.model.decoder.depth=1",
    "--config.data.train.scenes.max_images=50",
    "--config.data.eval.max_images=11",
    "--config.eval.images_per_device=2",
    "--config.eval.loss_images=0",
    "--config.eval.tasks=region_classification,length_compliance,relational_retrieval",
    "--config.data.token_budget=48",
]
NO_EVAL = "--config.eval.tasks=()"


def code_blocks(markdown, language):
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


def commands_in(markdown):
    """Gives the words of each shell command on a page."""
    lines = "".join(code_blocks(markdown, "sh")).replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def unavailable(reason):
    """Skips a test that lacks something it needs. In CI, where nothing may be lacking, it fails the test."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def start_flexrel(*arguments, devices=1, program=("-m", "flexrel_jax"), **options):
    flags = f"--xla_force_host_platform_device_count={devices} {os.environ['XLA_FLAGS']}"
    environment = os.environ | {"XLA_FLAGS": flags.strip()}
    command = [sys.executable, *program, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options
    )


def finish(process, status=0):
    """Waits for a process, checks its exit status, and returns its standard output."""
    try:
        out, err = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == status, err[-3000:]
    return out


def run_flexrel(*arguments, **options):
    return finish(start_flexrel(*arguments, **options))


def run_python(code, **options):
    finished = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr[-3000:]
    return finished.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start_two_hosts(*arguments, devices=2):
    hosts = ["--coordinator", f"127.0.0.1:{free_port()}", "--num-processes=2"]
    processes = [start_flexrel(*arguments, *hosts, f"--process-id={number}", devices=devices) for number in (0, 1)]
    if hasattr(os, "sched_setaffinity"):
        # Hosts spin while they wait for each other, so they cannot share the one core that a test worker keeps to.
        for process in processes:
            os.sched_setaffinity(process.pid, os.sched_getaffinity(os.getppid()))
    return processes


def read_lines(path):
    """Reads a JSON Lines file that a process may be writing, or may not have made yet."""
    if not path.exists():
        return []
    whole_lines = path.read_text().split("\n")[:-1]
    return [json.loads(line) for line in whole_lines]


def losses(workdir):
    return [line["loss"] for line in read_lines(workdir / "metrics.jsonl")]
