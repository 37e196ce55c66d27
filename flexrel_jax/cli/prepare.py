"""Turn a dataset into TFDS shards, which train with little memory and from gs://."""

import argparse

from flexrel_jax.cli.arguments import comma_list, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--kind", required=True, help="the dataset's format: coco, vg, grit, regions, tfds ...")
    parser.add_argument("--path", default="", help="its folder or file")
    parser.add_argument("--split", default="train", help="default: train")
    parser.add_argument("--output", required=True, metavar="DIR", help="local or gs://; run again to add a split")
    parser.add_argument("--output-split", metavar="NAME", help="store the split under another name")
    parser.add_argument("--images", default="", metavar="DIR", help="the image folder, if the format implies none")
    parser.add_argument("--annotations", type=comma_list, default=(), metavar="A,B", help="which of its files to read")
    parser.add_argument("--exclude-test-of", default="", metavar="DIR", help="drop this other dataset's test images")
    parser.add_argument("--max-images", type=positive_int, default=0, metavar="N")
    parser.add_argument("--shard-size", type=positive_int, default=1024, metavar="N", help="images a shard (1024)")


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.input_pipeline.preparation import prepare
    from flexrel_jax.input_pipeline.sources.base import SourceConfig
    from flexrel_jax.input_pipeline.sources.catalogue import open_source
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    fields = ("kind", "path", "split", "images", "annotations", "exclude_test_of", "max_images")
    skips = SkipReport()
    folder = as_path(args.output)
    source = open_source(SourceConfig(**{name: getattr(args, name) for name in fields}), skips)
    split = args.output_split or ("train" if args.split == "all" else args.split)
    images = prepare(source, split, folder, args.shard_size, skips)
    skips.log()
    print(f"Wrote {images:,} images. Read them with kind=tfds, path={folder}, split={split}")
