"""Download COCO or Visual Genome, laid out as the readers expect."""

import argparse
import sys
from typing import TYPE_CHECKING

from flexrel_jax.cli.arguments import comma_list
from flexrel_jax.downloads.catalogue import DATASETS, Dataset, Part
from flexrel_jax.input_pipeline.support.errors import unknown_name

if TYPE_CHECKING:
    from flexrel_jax.downloads.dataset_folder import DatasetFolder

EXAMPLE = "flexrel download coco --parts annotations,val2017 --output data/coco"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parts = "; ".join(f"{name} has {', '.join(dataset.parts)}" for name, dataset in DATASETS.items())
    add("dataset", choices=DATASETS, help="COCO, or Visual Genome with DenseCap's split")
    add("--output", metavar="DIR", help="the dataset's folder (default: data/coco or data/vg)")
    add("--parts", type=comma_list, metavar="A,B", help=f"only these (default: all but COCO 2014); {parts}")
    add("--mirror", default="", metavar="URL", help="a web folder that has the files under their published names")
    add("--list", action="store_true", help="state the sizes and the terms, and download nothing")
    add("--yes", action="store_true", help="do not ask before starting; only a terminal is asked")


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.downloads.dataset_folder import DatasetFolder

    dataset = DATASETS[args.dataset]
    parts = _chosen_parts(dataset, args.parts)
    folder = DatasetFolder(args.output or f"data/{args.dataset}", args.mirror)
    _state_sizes_and_terms(dataset, parts, folder)
    if args.list:
        return 0
    missing = [part for part in parts.values() if not folder.has(part)]
    if missing and not (args.yes or _user_agrees()):
        return 1
    for part in missing:
        folder.add(part)
    print(f"Ready: {folder.path}")
    return 0


def _chosen_parts(dataset: Dataset, names: tuple[str, ...] | None) -> dict[str, Part]:
    for name in names or ():
        if name not in dataset.parts:
            raise unknown_name("part", name, dataset.parts)
    return {name: part for name, part in dataset.parts.items() if (name in names if names else part.by_default)}


def _state_sizes_and_terms(dataset: Dataset, parts: dict[str, Part], folder: "DatasetFolder") -> None:
    from humanize import naturalsize
    from tabulate import tabulate

    sizes = {name: folder.size(part) for name, part in parts.items() if not folder.has(part)}
    shown = {name: naturalsize(size) if size else "size unknown" for name, size in sizes.items()}
    rows = [(name, shown.get(name, "already there"), folder.url(part)) for name, part in parts.items()]
    print(f"{dataset.title}\n{dataset.terms}\n\n{tabulate(rows, tablefmt='plain')}\n")
    if sizes:
        total = naturalsize(sum(sizes.values()))
        print(f"About {total} goes into {folder.path}. Each archive is deleted once it is unpacked.", flush=True)


def _user_agrees() -> bool:
    if not sys.stdin.isatty():
        return True
    print("Download? [y/N] ", end="", flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
