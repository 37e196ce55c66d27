"""Embed images or their regions for search, or bring an index up to date."""

import argparse
import functools

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags, source_flags
from flexrel_jax.cli.arguments import positive_int
from flexrel_jax.cli.model_argument import add_model

EXAMPLE = "flexrel index photos/ --index photos.index"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    shared_flags.add_images(parser, required=False)
    parser.add_argument("--index", required=True, metavar="DIR", help="the index to make, or to bring up to date")
    parser.add_argument("--prune", action="store_true", help="drop the entries whose files are gone")
    parser.add_argument("--boxes", type=positive_int, metavar="N", help="also index each image's N likeliest objects")
    parser.add_argument(
        "--detector", default=defaults.DETECTOR, metavar="MODEL", help="finds the boxes (default: %(default)s)"
    )
    source_flags.add_source(parser, "--regions", "index this dataset's own boxes, in place of IMAGE")


def run(args: argparse.Namespace) -> int:
    if bool(args.path) == bool(args.images) or (args.path and args.boxes):
        args.parser.error("give either IMAGE, which --boxes goes with, or --regions")

    from flexrel_jax.inference import indexing
    from flexrel_jax.inference.datasets import open_for_boxes
    from flexrel_jax.inference.proposals import Proposals
    from flexrel_jax.inference.search_index import SearchIndex
    from flexrel_jax.input_pipeline.formats.image_lists import find_images
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    skips = SkipReport()
    source = open_for_boxes(source_flags.source_config(args), skips) if args.path else None
    paths = find_images(args.images or ())
    model = flexrel_jax.load(args.model)
    index = SearchIndex(as_path(args.index), model.fingerprint, create=True)
    if source is not None:
        added, pruned = index.add(model, indexing.dataset_regions(source, skips), args.prune)
    elif args.boxes:
        propose = functools.partial(Proposals().best, args.detector, most=args.boxes)
        without_boxes = [path for path in paths if not any(index.held(path))]
        added, pruned = index.add(model, indexing.detected_regions(without_boxes, propose, skips), args.prune)
    else:
        added, pruned = index.update(model, paths, skips, args.prune)
    skips.log()
    regions = sum(box is not None for _, box in index.entries)
    held = f"{len(index.images):,} images" + (f", with {regions:,} regions" if regions else "")
    print(f"Embedded {added:,} and pruned {pruned:,}. The index holds {held}.")
    return 0 if index.images else 1
