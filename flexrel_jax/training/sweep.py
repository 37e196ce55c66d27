"""The runs of a config's `sweep(add)`, each in its own folder and process."""

import dataclasses
import json
import logging
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from etils import epath

from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.config.schema import Config
from flexrel_jax.config.validation import as_stored
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_json, write_json
from flexrel_jax.storage.workdir import Workdir

logger = logging.getLogger(__name__)

_OUTCOME = "sweep_outcome.json"
_MAX_NAME = 100


@dataclasses.dataclass(frozen=True)
class SweepRun:
    index: int
    settings: dict[str, Any]  # what sets it apart
    config: Config
    workdir: Workdir
    arguments: list[str]  # of `flexrel train`

    @property
    def label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "(as in the config)"

    @property
    def status(self) -> str:
        """A run is finished only for the config that it finished with."""
        path = self.workdir.path / _OUTCOME
        if path.exists() and (outcome := read_json(path))["config"] == as_stored(self.config):
            return outcome["status"]
        return "unfinished" if self.workdir.description.exists() else "not started"

    def losses(self) -> list[dict[str, float]]:
        lines = self.workdir.metrics.read_text().split("\n")[:-1] if self.workdir.metrics.exists() else []
        return [json.loads(line) for line in lines]

    def scores(self) -> dict[str, float]:
        results = self.workdir.evaluation / "results.json"
        return flatten_keys(read_json(results)) if self.status == "finished" and results.exists() else {}


def list_runs(spec: str, overrides: Mapping[str, str], folder: epath.Path) -> list[SweepRun]:
    """Checks every run's config, so that a mistake in the last shows before the first starts."""
    file, runs = ConfigFile(spec), []
    swept = file.sweep()
    if not swept:
        raise InputError(f"{file.path}: sweep(add) adds no run.")
    for key in sorted({key for own in swept for key in own} & overrides.keys()):
        logger.warning("--config.%s replaces the sweep's own values for it in every run.", key)
    for index, own in enumerate(swept):
        settings = {key: overrides.get(key, value) for key, value in own.items()}
        words = [str(index), *(f"{key.rpartition('.')[2]}={value}" for key, value in settings.items())]
        workdir = Workdir(folder / re.sub(r"[^\w.=-]+", "_", "-".join(words), flags=re.ASCII)[:_MAX_NAME])
        flags = [f"--config.{key}={value}" for key, value in {**settings, **overrides}.items()]
        arguments = [f"--config={spec}", *flags, f"--workdir={workdir.path}"]
        runs.append(SweepRun(index, settings, file.load({**settings, **overrides}), workdir, arguments))
    return runs


def execute(runs: Sequence[SweepRun]) -> bool:
    """Trains those that are not finished, past any failure. Returns False if SIGTERM ended the sweep."""
    for run in runs:
        if run.status == "finished":
            logger.info("Run %d is finished: %s", run.index, run.label)
            continue
        logger.info("\nRun %d: %s", run.index, run.label)
        code, terminated = _train(run.arguments)
        if terminated and code:
            return False
        if code:
            logger.error("Run %d failed with exit status %d.", run.index, code)
        write_json(
            run.workdir.path / _OUTCOME, {"status": "failed" if code else "finished", "config": as_stored(run.config)}
        )
        if terminated:
            return False
    return True


def _train(arguments: list[str]) -> tuple[int, bool]:
    """The exit status, and whether SIGTERM came. It is passed on, so that the run saves."""
    received = []
    with subprocess.Popen(
        [sys.executable, "-m", "flexrel_jax", "train", *arguments], stdout=subprocess.DEVNULL
    ) as child:

        def pass_on(number: int, frame: object) -> None:
            received.append(number)
            child.terminate()

        previous = signal.signal(signal.SIGTERM, pass_on)
        try:
            return child.wait(), bool(received)
        finally:
            signal.signal(signal.SIGTERM, previous)
