"""Find everything in images and caption it. Writes a regions file, which can be corrected and trained on."""

import argparse
import sys

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import lengths, positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared_flags.add_model(parser)
    shared_flags.add_images(parser)
    parser.add_argument("--output", metavar="FILE", help="a new regions file (default: print its lines)")
    parser.add_argument("--draw", metavar="PATH", help="a .png file for one image, or a folder")
    parser.add_argument("--length", type=lengths, default=defaults.DESCRIBE_LENGTHS, metavar="2,4,7", help="in words")
    parser.add_argument("--max-boxes", type=positive_int, default=8, metavar="N", help="default: 8")
    parser.add_argument("--detector", default=defaults.DETECTOR, metavar="MODEL", help="default: %(default)s")


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.cli.each_image import EachImage
    from flexrel_jax.input_pipeline.sources.regions import format_line, region_entry
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path, write_atomically

    if args.output and as_path(args.output).exists():  # it may hold corrections
        raise InputError(f"{args.output}: exists. Delete it, or choose another --output.")
    images = EachImage(args.images, args.draw)
    model, lines = flexrel_jax.load(args.model), []
    options = {name: getattr(args, name) for name in ("max_boxes", "length", "detector")}
    try:
        for path, captions in images.map(lambda image: model.describe(image, **options)):
            regions = [region_entry(c.box, c.caption, score=round(c.score, 4)) for c in captions]
            lines.append(format_line(path, images.as_typed(path), regions))
            if args.output:
                images.print_captions(path, captions)
            else:
                sys.stdout.write(lines[-1].decode())
    finally:
        if args.output and lines:
            write_atomically(as_path(args.output), b"".join(lines))
    return images.finish()
