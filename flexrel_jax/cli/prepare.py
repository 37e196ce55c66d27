"""Turn a dataset into TFDS shards, which train with little memory and from gs://."""

import argparse

from flexrel_jax.cli import source_flags
from flexrel_jax.cli.arguments import positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source_flags.add_source(parser)
    parser.add_argument("--output", required=True, metavar="DIR", help="local or gs://; run again to add a split")
    parser.add_argument("--output-split", metavar="NAME", help="store the split under another name")
    parser.add_argument("--shard-size", type=positive_int, default=1024, metavar="N", help="images a shard (1024)")


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.input_pipeline.sources.catalogue import open_checked_source
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    skips = SkipReport()
    folder = as_path(args.output)
    source = open_checked_source(source_flags.source_config(args), skips)

    from flexrel_jax.input_pipeline.preparation import prepare  # last, as it brings TensorFlow

    split = args.output_split or ("train" if args.split == "all" else args.split)
    images = prepare(source, split, folder, args.shard_size, skips)
    skips.log()
    print(f"Wrote {images:,} images. Read them with kind=tfds, path={folder}, split={split}")
