"""Evaluate a checkpoint on a config's data and tasks."""

import argparse
from typing import TYPE_CHECKING

from flexrel_jax import defaults
from flexrel_jax.cli import config_flags

if TYPE_CHECKING:
    from flexrel_jax.config.schema import Config
    from flexrel_jax.evaluation.evaluator import Evaluator

EXAMPLE = "flexrel eval --workdir runs/mine --step best"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    config_flags.add_config(parser, required=False)
    parser.add_argument("--workdir", metavar="DIR", help="the run to evaluate; results go to DIR/eval")
    config_flags.add_step(parser)
    parser.add_argument(
        "--model", help=f"a workdir, an exported folder or a Hugging Face id (default: DIR's, or else {defaults.MODEL})"
    )
    parser.add_argument("--output", metavar="FOLDER", help="write the results here in place of DIR/eval")
    parser.add_argument("--fresh", action="store_true", help="predict again, and ignore the saved predictions")
    config_flags.add_hosts(parser)


def run(args: argparse.Namespace) -> None:
    if not (args.workdir or args.output):
        args.parser.error("give --workdir, or --output")

    from flexrel_jax.distributed import processes

    config = config_flags.config_file(args, args.workdir or args.model).load(args.overrides)
    with processes.joined(args.coordinator, args.num_processes, args.process_id):
        _evaluate(config, args)


def _evaluate(config: "Config", args: argparse.Namespace) -> None:
    from flexrel_jax.distributed import processes
    from flexrel_jax.evaluation.evaluator import Evaluator
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.storage.any_model import read_model
    from flexrel_jax.storage.workdir import Workdir

    if args.workdir and not args.model:
        saved = Workdir(args.workdir).read_model(args.step)
    else:
        saved = read_model(args.model or defaults.MODEL, args.step)
    output = as_path(args.output) if args.output else Workdir(args.workdir).evaluation
    evaluator = Evaluator(config, output)
    if args.fresh:
        evaluator.discard_predictions()
    evaluator(saved)
    if processes.is_lead():
        print_outcome(evaluator)


def print_outcome(evaluator: "Evaluator") -> None:
    """Prints the latest evaluation's scores and sample captions, and where its files are."""
    for name in evaluator.details["tasks"]:
        _print_task(evaluator, name)
    if evaluator.sample_captions:
        first_box = evaluator.sample_captions[0]
        print("\nOne box of the evaluation data, by the number of words asked for:", *first_box, sep="\n  ")
        print(f"\nPicture: {evaluator.output / 'samples.png'}")
    print(f"Results: {evaluator.output / 'results.json'}")
    print(f"Report:  {evaluator.output / 'report.html'}")


def _print_task(evaluator: "Evaluator", name: str) -> None:
    from tabulate import tabulate

    from flexrel_jax.pretrained.hashed_words import STAND_IN

    details = evaluator.details
    task = details["tasks"][name]
    supervised = ", supervised" if details["supervised"] else ""
    print(f"\n{name} ({details['split']}, {task['images']:,} images{supervised})")
    if task["table"]:
        print(tabulate(task["table"], headers="firstrow"))
    else:
        scores = "  ".join(f"{metric} {score['value']:.3f}" for metric, score in task["scores"].items())
        print(f"  {scores or '(no answers to score)'}")
    if name == "relational_retrieval" and evaluator.config.relational.text_model == STAND_IN:
        print("  (caption_similarity is by hashed words, a stand-in for MiniLM)")
