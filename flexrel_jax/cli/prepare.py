"""Turn a dataset into TFDS shards, which train with little memory and from gs://."""

import argparse

from flexrel_jax.cli import source_flags
from flexrel_jax.cli.arguments import positive_int, shard

EXAMPLE = "flexrel prepare --kind vg --path data/vg --output gs://bucket/vg"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source_flags.add_source(parser)
    parser.add_argument("--output", required=True, metavar="DIR", help="local or gs://; run again to add a split")
    parser.add_argument("--output-split", metavar="NAME", help="store the split under another name")
    parser.add_argument(
        "--shard-size", type=positive_int, default=1024, metavar="N", help="images per shard (default: 1024)"
    )
    parser.add_argument(
        "--image-size", type=positive_int, default=0, metavar="PIXELS", help="shrink each image's shorter side to this"
    )
    parser.add_argument("--shard", type=shard, default=(0, 1), metavar="I/N", help="this host's share, 0/N to N-1/N")


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.input_pipeline.sources.catalogue import open_checked_source
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    skips = SkipReport()
    folder = as_path(args.output)
    source = open_checked_source(source_flags.source_config(args), skips)

    from flexrel_jax.input_pipeline.preparation import Settings, prepare  # last, as it brings TensorFlow

    split = args.output_split or ("train" if args.split == "all" else args.split)
    outcome = prepare(source, folder, Settings(split, args.shard_size, args.image_size), skips, args.shard)
    outcome.skips.log()
    if outcome.shards_left:
        print(f"Wrote this part. The others have {outcome.shards_left:,} file(s) left. The last ends the split.")
    else:
        print(f"Wrote {outcome.images:,} images. Read them with kind=tfds, path={folder}, split={split}")
