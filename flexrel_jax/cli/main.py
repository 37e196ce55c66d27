"""Parses the command line, and turns errors that the user can fix into one message."""

import argparse
import importlib
import itertools
import logging
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from types import ModuleType

import flexrel_jax
from flexrel_jax.cli.config_flags import parse_overrides
from flexrel_jax.cli.model_argument import with_model
from flexrel_jax.distributed.environment import prepare_environment
from flexrel_jax.input_pipeline.support.bucket_errors import reaching_buckets
from flexrel_jax.input_pipeline.support.errors import InputError

GROUPS = {
    "Caption photographs": ("caption", "find", "describe", "ask", "serve"),
    "Compare images by their logic": ("similarity", "index", "search"),
    "Get and check data": ("download", "inspect", "prepare", "localize", "filter", "anonymize"),
    "Train": ("train", "sweep", "export", "plan", "check"),
    "Evaluate": ("eval", "score", "analogies"),
}
COMMANDS = tuple(itertools.chain(*GROUPS.values()))
_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    """Builds the parser of every command. Each is a module here with `EXAMPLE`, `add_arguments` and `run`."""
    modules = {name: importlib.import_module(f"{__package__}.{name}") for name in COMMANDS}
    parser = argparse.ArgumentParser(
        "flexrel",
        description=_overview(modules),
        epilog=f"example:\n  {modules['caption'].EXAMPLE}\n\nEach command has its own --help.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"flexrel {flexrel_jax.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True, help="one of the commands above")
    for name, module in modules.items():
        command = commands.add_parser(
            name,
            description=module.__doc__,
            epilog=f"example:\n  {module.EXAMPLE}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run, parser=command)
        # So that "--box -5,0,40,40" is a value, and not an unknown flag.
        command._negative_number_matcher = re.compile(r"-\.?\d")
    parser.set_defaults(commands=commands.choices)
    return parser


def _overview(modules: Mapping[str, ModuleType]) -> str:
    """Lists the commands in groups, which argparse cannot do."""
    lines = ["Captions any part of an image at any length, and finds images that share a logic."]
    for title, names in GROUPS.items():
        lines += ["", f"{title}:"]
        for name in names:
            lines += textwrap.wrap(
                f"{name:12}{modules[name].__doc__}", 79, initial_indent="  ", subsequent_indent=" " * 14
            )
    return "\n".join(lines)


def parse_command_line(words: Sequence[str]) -> argparse.Namespace:
    """Reads a command's name, its arguments and any `--config.` overrides."""
    parser = build_parser()
    if words and words[0] in COMMANDS:
        name, *arguments = words
        words = [name, *with_model(parser.get_default("commands")[name], arguments)]
    args, rest = parser.parse_known_args(words)
    args.overrides = parse_overrides(rest, args)
    return args


def _log_to_stderr() -> None:
    logger = logging.getLogger("flexrel_jax")
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO)
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs a traceback for each error that it raises


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and gives its exit status."""
    prepare_environment()
    _log_to_stderr()
    try:
        with reaching_buckets():
            args = parse_command_line(sys.argv[1:] if argv is None else argv)
            return args.run(args) or 0
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        print(f"error: {message}", file=sys.stderr)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    return 1
