"""The runs of a config's `sweep(add)`, each in its own folder and process."""

import dataclasses
import logging
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.config.keys import flatten_keys, last_name
from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.config.schema import Config
from flexrel_jax.config.validation import as_stored, parse_config
from flexrel_jax.distributed.stopping import StopSignals
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import in_layout, read_json, write_json
from flexrel_jax.storage.workdir import Workdir
from flexrel_jax.training.start import config_for

logger = logging.getLogger(__name__)

_OUTCOME_FILE = "sweep_outcome.json"
_MAX_FOLDER_NAME = 100


class _Outcome(TypedDict):
    status: str
    config: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class SweepRun:
    """One run of a sweep, which may not have started."""

    index: int
    settings: dict[str, Any]  # what sets it apart, by dotted key
    config: Config
    workdir: Workdir
    arguments: list[str]  # of `flexrel train`

    @property
    def label(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.settings.items()) or "(as in the config)"

    @property
    def status(self) -> str:
        """One of "not started", "unfinished", "failed" and "finished". The last two hold only for the same config."""
        path = self.workdir.path / _OUTCOME_FILE
        if path.exists():
            outcome = in_layout(read_json(path), path, _Outcome, "the layout of a sweep's outcome")
            # Parsing gives the stored config the fields that were added after it was written.
            config_then = parse_config(outcome["config"], str(path))
            if as_stored(config_then) == as_stored(self.config):
                return outcome["status"]
        return "unfinished" if self.workdir.description.exists() else "not started"

    def write_outcome(self, status: str) -> None:
        write_json(self.workdir.path / _OUTCOME_FILE, {"status": status, "config": as_stored(self.config)})

    def scores(self) -> dict[str, float]:
        """Returns a finished run's results, by keys of the form `task.metric`."""
        path = self.workdir.evaluation / "results.json"
        if self.status != "finished" or not path.exists():
            return {}
        return flatten_keys(read_json(path))


class _Exit(NamedTuple):
    """How a run's process ended."""

    code: int
    stopped_by: signal.Signals | None  # the SIGTERM or Ctrl-C that the sweep got meanwhile


def list_runs(spec: str, overrides: Mapping[str, str], folder: epath.Path) -> list[SweepRun]:
    """Lists a sweep's runs. Each config is checked, so that a mistake in the last shows before the first starts.

    Args:
        spec: The value of `--config`.
        overrides: The `--config.KEY` flags, which hold for every run.
        folder: Where each run gets its workdir.
    """
    file = ConfigFile(spec)
    swept_by_run = file.sweep()
    if not swept_by_run:
        raise InputError(f"{file.path}: sweep(add) adds no run.")
    for key in sorted(overrides):
        if any(key in swept for swept in swept_by_run):
            logger.warning("--config.%s replaces the sweep's own values for it in every run.", key)

    runs = []
    for index, swept in enumerate(swept_by_run):
        run_overrides = {**swept, **overrides}
        settings = {key: run_overrides[key] for key in swept}
        workdir = Workdir(folder / _folder_name(index, settings))
        flags = [f"--config.{key}={value}" for key, value in run_overrides.items()]
        arguments = [f"--config={spec}", *flags, f"--workdir={workdir.path}"]
        runs.append(SweepRun(index, settings, config_for(workdir, file, run_overrides), workdir, arguments))
    return runs


def execute(runs: Sequence[SweepRun]) -> signal.Signals | None:
    """Trains the runs that are not finished, past any failure. Returns the signal that ended the sweep, if one did."""
    for run in runs:
        if run.status == "finished":
            logger.info("Run %d is finished: %s", run.index, run.label)
            continue
        logger.info("\nRun %d: %s", run.index, run.label)
        ended = _train_in_subprocess(run.arguments)
        if ended.code == 0:
            run.write_outcome("finished")
        elif not ended.stopped_by:  # a run that was stopped has not failed
            logger.error("Run %d failed with exit status %d.", run.index, ended.code)
            run.write_outcome("failed")
        if ended.stopped_by:
            return ended.stopped_by
    return None


def _folder_name(index: int, settings: Mapping[str, Any]) -> str:
    """Names a run's workdir, as in `2-box_token=linear-learning_rate=0.001`."""
    words = [f"{last_name(key)}={value}" for key, value in settings.items()]
    name = "-".join([str(index), *words])
    return re.sub(r"[^\w.=-]+", "_", name, flags=re.ASCII)[:_MAX_FOLDER_NAME]


def _train_in_subprocess(arguments: list[str]) -> _Exit:
    """Runs `flexrel train` to its end. A request to stop is passed on to it, so that it saves."""
    command = [sys.executable, "-m", "flexrel_jax", "train", *arguments]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child, StopSignals(child.send_signal) as stop:
        code = child.wait()
    return _Exit(code, stop.received)
