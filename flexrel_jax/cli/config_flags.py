"""The flags that commands with a config share."""

import argparse
from collections.abc import Sequence
from typing import TYPE_CHECKING

from flexrel_jax.cli.arguments import step

if TYPE_CHECKING:
    from flexrel_jax.config.loading import ConfigFile

_PREFIX = "--config."


def add_config(parser: argparse.ArgumentParser, required: bool = True) -> None:
    text = "a config file or a bundled config's name, with its options, or a run.json; --config.a.b=VALUE sets a field"
    if not required:
        text += " (default: the config that the run has stored)"
    parser.add_argument("--config", required=required, metavar="FILE[:k=v,...]", help=text)


def config_file(args: argparse.Namespace, run: str | None) -> "ConfigFile":
    """Opens what `--config` names, or else the config that is stored in the workdir `run`."""
    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.config.stored import require_plain_data
    from flexrel_jax.storage.workdir import Workdir

    if args.config:
        return ConfigFile(args.config)
    if not (run and Workdir(run).description.exists()):
        args.parser.error(f"give --config, since {run} holds no run" if run else "give --config")
    workdir = Workdir(str(run))
    workdir.read_description()  # refuses a format that this release cannot read
    file = ConfigFile(str(workdir.description))
    require_plain_data(file.values().to_dict(), workdir.description)
    return file


def add_step(parser: argparse.ArgumentParser) -> None:
    text = "a checkpoint's step, or best for the one that the config's keep_best chose (default: the latest)"
    parser.add_argument("--step", type=step, metavar="N|best", help=text)


def add_hosts(parser: argparse.ArgumentParser) -> None:
    hosts = parser.add_argument_group("several hosts (not needed on TPU VMs or under Slurm's srun)")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--num-processes", type=int, metavar="N", help="the number of processes in the job")
    hosts.add_argument("--process-id", type=int, metavar="I", help="this process's number, from 0 to N-1")


def parse_overrides(words: Sequence[str], args: argparse.Namespace) -> dict[str, str]:
    """Reads `--config.a.b=v` and `--config.a.b v` from what argparse left over, and refuses anything else."""
    overrides = {}
    remaining = iter(words)
    for word in remaining:
        if not (word.startswith(_PREFIX) and hasattr(args, "config")):
            args.parser.error(f"unrecognized argument: {word}")
        key, has_value, value = word.removeprefix(_PREFIX).partition("=")
        if not has_value:
            value = next(remaining, "--")
            if value.startswith("--"):
                args.parser.error(f"{word} needs a value")
        overrides[key] = value
    return overrides
