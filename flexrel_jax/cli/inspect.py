"""Show what a dataset holds, with its boxes drawn, before anything trains."""

import argparse
import collections
import json
import re
from typing import TYPE_CHECKING

from flexrel_jax.cli import source_flags
from flexrel_jax.cli.arguments import positive_int

if TYPE_CHECKING:
    from flexrel_jax.curation.inspection import Inspection
    from flexrel_jax.input_pipeline.sources.base import SourceConfig

EXAMPLE = "flexrel inspect boxes.csv --images photos/"
_LABELS_SHOWN = 8
_LONGEST_SHOWN = 16  # words; longer captions share a line
_BAR_WIDTH = 40


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs="?", metavar="PATH", help="the same as --path")
    dataset = source_flags.add_source(parser)
    dataset.add_argument("--boxes-only", action="store_true", help="also read boxes that have no text yet")
    parser.add_argument("--config", metavar="FILE[:k=v,...]", help="inspect each source of this config instead")
    parser.add_argument("--sample", type=positive_int, default=2000, metavar="N", help="images to read (default: 2000)")
    parser.add_argument(
        "--output", default="inspection", metavar="DIR", help="for the pictures (default: ./inspection)"
    )
    parser.add_argument("--json", action="store_true", help="print a list with an entry for each source")


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.curation.inspection import inspect_source
    from flexrel_jax.input_pipeline.support.files import as_path

    inspections = []
    for name, config in _sources(args).items():
        sheet = as_path(args.output) / (re.sub(r"[^\w-]", "_", name) + ".png")
        inspections.append(inspect_source(config, args.sample, sheet))
        if args.config and not args.json:
            print(f"{name}: ", end="")
        if not args.json:
            _print(inspections[-1])
    if args.json:
        print(json.dumps(list(map(vars, inspections)), indent=2))
    return 1 if any(found.refusal for found in inspections) else 0


def _sources(args: argparse.Namespace) -> dict[str, "SourceConfig"]:
    """Gives the sources to inspect, by the name of each one's picture."""
    args.path = args.dataset or args.path
    if not args.config:
        return {"contact_sheet": source_flags.source_config(args)}
    if args.path:
        args.parser.error("give a path or --config, not both")

    from flexrel_jax.config.loading import ConfigFile

    data = ConfigFile(args.config).load(args.overrides).data
    sources = {f"train-{name}": source for name, source in data.train.items()}
    others = {"eval": data.eval, "distractors": data.distractors}
    return sources | {name: source for name, source in others.items() if source.path or source.kind == "scenes"}


def _print(found: "Inspection") -> None:
    print(found.name)
    sampled = f", of which {found.images_read:,} are counted below" if found.images_read < found.images else ""
    print(f"  Images: {found.images:,}{sampled}")
    print(f"  Boxes: {found.boxes:,}")
    print("  Texts:", ", ".join(f"{style} {count:,}" for style, count in found.regions.items()) or "none")
    if found.labels:
        commonest = collections.Counter(found.labels).most_common(_LABELS_SHOWN)
        print(
            f"  Classes: {len(found.labels):,}, most often", ", ".join(f"{name} {count:,}" for name, count in commonest)
        )
    if found.caption_lengths:
        _print_lengths(found.caption_lengths)
    for cause, entry in found.skipped.items():
        print(f"  Skipped {entry['count']:,}: {cause}, such as {entry['examples'][0]}")
    for warning in found.warnings:
        print(f"  Warning: {warning}")
    if found.contact_sheet:
        print(f"  Contact sheet: {found.contact_sheet}")
    if found.refusal:
        print(f"Training would refuse this. {found.refusal}")


def _print_lengths(by_words: dict[int, int]) -> None:
    counts: collections.Counter[str] = collections.Counter()
    for words, count in sorted(by_words.items()):
        counts[str(words) if words <= _LONGEST_SHOWN else "more"] += count
    print("  Captions by their number of words:")
    for words_text, count in counts.items():
        print(f"  {words_text:>6} {count:>9,} {'#' * round(_BAR_WIDTH * count / max(counts.values()))}")
