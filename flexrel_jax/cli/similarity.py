"""Print the relational similarity of two images, or of each pair in a table."""

import argparse
import json
from typing import TYPE_CHECKING, Any

import flexrel_jax
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import box
from flexrel_jax.cli.model_argument import add_model

if TYPE_CHECKING:
    from flexrel_jax.api import Model

EXAMPLE = "flexrel similarity match.jpg banana.jpg"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    # With nargs="?", a flag before the images would hide them.
    add("a", metavar="A", help="the first image").required = False
    add("b", metavar="B", help="the second image").required = False
    add("--box-a", type=box, metavar="X0,Y0,X1,Y1", help="a part of A, in pixels")
    add("--box-b", type=box, metavar="X0,Y0,X1,Y1", help="a part of B, in pixels")
    add("--pairs", metavar="TABLE", help="in place of A and B: a table with the columns a, b and maybe box_a, box_b")
    add("--output", metavar="FILE.csv", help="write the table's results here")
    shared_flags.add_appearance(parser)
    add("--json", action="store_true", help="print {score, relational, appearance}, or a list of them for a table")


def run(args: argparse.Namespace) -> int:
    if args.pairs:
        if args.a or args.box_a or args.box_b:
            args.parser.error("--pairs takes its images and boxes from the table")
        return _compare_table(args)
    if not args.b or args.output:
        args.parser.error("give the images A and B, or else --pairs, which --output goes with")
    model = flexrel_jax.load(args.model)
    (scores,) = _scores(model, [args.a, args.b], [args.box_a, args.box_b], args.appearance)
    print(json.dumps(scores) if args.json else f"{scores['score']:.4f}")
    return 0


def _scores(model: "Model", images: list[Any], boxes: list[Any], weight: float) -> list[dict[str, float]]:
    """Compares the first image with the second, the third with the fourth, and so on."""
    from flexrel_jax.inference.search_index import mix

    pairs = (images[::2], images[1::2], boxes[::2], boxes[1::2])
    relational: Any = model.similarity(*pairs)
    appearance: Any = model.similarity(*pairs, appearance=1)  # the images are still encoded
    columns = zip(mix(relational, appearance, weight).tolist(), relational.tolist(), appearance.tolist(), strict=True)
    return [{"score": score, "relational": logic, "appearance": look} for score, logic, look in columns]


def _compare_table(args: argparse.Namespace) -> int:
    from flexrel_jax.inference.pair_tables import read_pairs
    from flexrel_jax.input_pipeline.formats.spreadsheets import write_csv
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.progress import progress
    from flexrel_jax.input_pipeline.support.skips import SkipLog
    from flexrel_jax.input_pipeline.support.streams import in_batches

    table = as_path(args.pairs)
    if args.output and as_path(args.output) == table:
        raise InputError(f"--output {args.output} would overwrite the table.")
    skips = SkipLog()
    model = flexrel_jax.load(args.model)
    rows = []
    for batch in in_batches(progress(read_pairs(table, skips), "Comparing", "pairs"), model.batch_size):
        images = [image for pair in batch for image in pair.images]
        regions = [region for pair in batch for region in pair.regions]
        for pair, scores in zip(batch, _scores(model, images, regions, args.appearance), strict=True):
            rows.append(pair.stated | scores)
            if not (args.json or args.output):
                print(f"{scores['score']:.4f}  {pair.stated['a']}  {pair.stated['b']}", flush=True)
    skips.log()
    if not rows:
        raise InputError(f"{table}: has no pair that can be compared.")
    if args.output:
        write_csv(as_path(args.output), rows)
    if args.json:
        print(json.dumps(rows, indent=2))
    return 1 if skips.counts else 0
