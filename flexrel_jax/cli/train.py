"""Train a model, or resume a run, then evaluate it."""

import argparse
import shlex
import shutil
import signal
import sys
from typing import TYPE_CHECKING

from flexrel_jax.cli import config_flags
from flexrel_jax.cli.eval import print_outcome

if TYPE_CHECKING:
    from etils import epath

    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.config.schema import Config
    from flexrel_jax.storage.workdir import Workdir

EXAMPLE = "flexrel train --config regions:train=my_export,holdout=0.1,init_from=flexrel-256m --workdir runs/mine"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    config_flags.add_config(parser, required=False)
    parser.add_argument("--workdir", required=True, metavar="DIR", help="where the run is kept; local or gs://")
    parser.add_argument(
        "--profile", action="store_true", help="capture a profiler trace of five steps in DIR/tensorboard"
    )
    config_flags.add_hosts(parser)


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.distributed import processes

    file = config_flags.config_file(args, args.workdir)
    file.load(args.overrides)  # a mistake shows before the hosts wait for each other
    with processes.joined(args.coordinator, args.num_processes, args.process_id):
        return _train(file, args)


def _train(file: "ConfigFile", args: argparse.Namespace) -> int:
    from flexrel_jax.distributed import processes
    from flexrel_jax.distributed.stopping import exit_status
    from flexrel_jax.evaluation.evaluator import Evaluator
    from flexrel_jax.storage.workdir import Workdir
    from flexrel_jax.training.loop import Trainer
    from flexrel_jax.training.start import config_for

    workdir = Workdir(args.workdir)
    config = config_for(workdir, file, args.overrides)
    has_tasks = config.eval.tasks or config.eval.extra_tasks
    evaluator = Evaluator(config, workdir.evaluation) if has_tasks else None
    trainer = Trainer(config, workdir)  # second, so that all data is checked before a tokenizer trains
    if evaluator:
        evaluator.warn_of_overlap(trainer.data.sources)
        if not trainer.finished:
            evaluator.fetch_models()
    trainer.run(evaluator, args.profile)
    if trainer.stopped_by:
        cause = "Ctrl-C" if trainer.stopped_by == signal.SIGINT else "SIGTERM"
        print(f"Saved step {trainer.step} on {cause}. Run the same command to resume.", file=sys.stderr)
        return exit_status(trainer.stopped_by)
    if evaluator and processes.is_lead():
        print_outcome(evaluator)
        _print_best(config, workdir)
        _print_next_steps(config, args.workdir, example_image=workdir.evaluation / "example.png")
    elif processes.is_lead():
        print(
            f"Saved step {trainer.step} in {workdir.path}. It was not evaluated, as eval.tasks is empty.",
            file=sys.stderr,
        )
    return 0


def _print_best(config: "Config", workdir: "Workdir") -> None:
    best = workdir.best_step()
    if best not in (None, config.total_steps):
        print(f"\nStep {best} has the best {config.keep_best}, and is kept. To use it, pass --step best.")


def _print_next_steps(config: "Config", workdir: str, example_image: "epath.Path") -> None:
    folder = shlex.quote(workdir)
    if shutil.which("flexrel"):
        print("\nTry next:")
    else:
        print(f"\nTry next, after `source {sys.prefix}/bin/activate`:")
    if example_image.exists():
        print(f"  flexrel caption {folder} {shlex.quote(str(example_image))} --length 1,4,8")
    print(f"  flexrel serve {folder}")
    print(f"  tensorboard --logdir {folder}")
    if config.data.eval.kind == "scenes":
        print("  flexrel download coco && flexrel train --config coco_small:data_dir=data/coco --workdir runs/coco")
