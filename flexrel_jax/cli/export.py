"""Write a run's model as a self-contained folder, ready for Hugging Face."""

import argparse

from flexrel_jax.cli import config_flags

EXAMPLE = "flexrel export runs/mine my-model --step best"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="WORKDIR", help="the run whose model to export")
    parser.add_argument("output", metavar="OUT", help="a new folder")
    config_flags.add_step(parser)
    parser.add_argument(
        "--trained-only",
        action="store_true",
        help="leave out the weights that a pretrained backbone already has, and name it",
    )


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.storage.export import export
    from flexrel_jax.storage.workdir import Workdir

    saved = export(Workdir(args.workdir), as_path(args.output), args.step, args.trained_only)
    print(f"Exported step {saved.step} to {as_path(args.output)}")
