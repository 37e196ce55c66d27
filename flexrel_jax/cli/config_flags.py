"""The flags that commands with a config share."""

import argparse
from collections.abc import Sequence

_PREFIX = "--config."


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="FILE[:k=v,...]",
        help="a config file, or the name of a bundled one, with its options; set any field with --config.a.b=VALUE",
    )


def add_hosts(parser: argparse.ArgumentParser) -> None:
    hosts = parser.add_argument_group("several hosts (not needed on TPU VMs or under Slurm's srun)")
    hosts.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    hosts.add_argument("--num-processes", type=int, metavar="N")
    hosts.add_argument("--process-id", type=int, metavar="I", help="0 to N-1")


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
