"""Run a config's sweep, and tabulate the results."""

import argparse
from typing import Any

from flexrel_jax.cli import config_flags

EXAMPLE = "flexrel sweep --config quickstart --config.total_steps=200 --workdir runs/sweep"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    config_flags.add_config(parser)
    parser.add_argument("--workdir", metavar="DIR", help="each run gets a folder in it")
    parser.add_argument("--list", action="store_true", help="list the runs, and train nothing")
    parser.add_argument("--index", type=int, metavar="N", help="train only run N, counted from 0, as in a job array")


def _print_table(rows: list[dict[str, Any]], swept_keys: list[str]) -> None:
    """Prints each run's swept settings and whichever headline scores the sweep has."""
    from tabulate import tabulate

    from flexrel_jax.training.sweep_table import HEADLINES

    scores = [name for name in HEADLINES if any(name in row for row in rows)]
    plain_columns = ["run", *swept_keys, "status", "step", "loss", "best_step"]
    headers = plain_columns + [name.removesuffix(".loss").rpartition(".")[2] for name in scores]
    cells = []
    for row in rows:
        cells.append([row.get(name) for name in plain_columns + scores])
    print(tabulate(cells, headers, floatfmt=".4g"))


def run(args: argparse.Namespace) -> int:
    if not (args.workdir or args.list):
        args.parser.error("give --workdir")

    from tabulate import tabulate

    from flexrel_jax.distributed.stopping import exit_status
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.training import sweep, sweep_table

    folder = as_path(args.workdir or ".")
    runs = sweep.list_runs(args.config, args.overrides, folder)
    if args.list:
        print(tabulate([(run.index, run.status, run.label) for run in runs], tablefmt="plain"))
        return 0
    if args.index is not None and not 0 <= args.index < len(runs):
        raise InputError(f"--index {args.index} is out of range: the sweep has runs 0 to {len(runs) - 1}.")
    chosen = runs if args.index is None else [runs[args.index]]
    stopped_by = sweep.execute(chosen)
    if stopped_by:
        return exit_status(stopped_by)

    rows = sweep_table.write_table(runs, folder)
    print(f"Table: {folder / 'sweep.csv'}\nPlot:  {folder / 'sweep.png'}\n")
    _print_table(rows, sweep_table.swept_keys(runs))
    return 0 if all(run.status == "finished" for run in chosen) else 1
