"""Embed images for search, or bring an index up to date."""

import argparse

import flexrel_jax
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.model_argument import add_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    shared_flags.add_images(parser)
    parser.add_argument("--index", required=True, metavar="DIR")
    parser.add_argument("--prune", action="store_true", help="drop the entries whose files are gone")


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.inference.search_index import SearchIndex
    from flexrel_jax.input_pipeline.formats.image_lists import find_images
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    paths = find_images(args.images)
    skips = SkipReport()
    model = flexrel_jax.load(args.model)
    index = SearchIndex(as_path(args.index), model.fingerprint, create=True)
    added, pruned = index.update(model, paths, skips, args.prune)
    skips.log()
    print(f"Embedded {added:,} and pruned {pruned:,}. The index holds {len(index.images):,} images.")
    return 0 if index.images else 1
