"""Find everything in images and caption it. Writes a regions file, which can be corrected and trained on."""

import argparse
import functools
import sys

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import lengths, positive_int
from flexrel_jax.cli.model_argument import add_model

EXAMPLE = "flexrel describe photos/ --output regions.jsonl --draw drawn/"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    shared_flags.add_images(parser)
    parser.add_argument("--output", metavar="FILE", help="a new regions file (default: print its lines)")
    parser.add_argument("--draw", metavar="PATH", help="a .png file for one image, or a folder")
    parser.add_argument(
        "--length",
        type=lengths,
        default=defaults.DESCRIBE_LENGTHS,
        metavar="2,4,7",
        help="each box's captions, in words (default: 2,4,7)",
    )
    parser.add_argument(
        "--max-boxes", type=positive_int, default=8, metavar="N", help="describe at most this many (default: 8)"
    )
    parser.add_argument(
        "--detector", default=defaults.DETECTOR, metavar="MODEL", help="finds the boxes (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.cli.each_image import EachImage
    from flexrel_jax.input_pipeline.sources.regions import format_line, region_entry
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path, write_atomically

    if args.output and as_path(args.output).exists():  # it may hold corrections
        raise InputError(f"{args.output}: exists. Delete it, or choose another --output.")
    images = EachImage(args.images, args.draw)
    model = flexrel_jax.load(args.model)
    describe = functools.partial(model.describe, max_boxes=args.max_boxes, length=args.length, detector=args.detector)
    lines = []
    try:
        for path, captions in images.map(describe):
            regions = [
                region_entry(caption.box, caption.caption, score=round(caption.score, 4)) for caption in captions
            ]
            line = format_line(path, images.as_typed(path), regions)
            lines.append(line)
            if args.output:
                images.print_captions(path, captions)
            else:
                sys.stdout.write(line.decode())
    finally:  # an interrupted run keeps what it has described
        if args.output and lines:
            write_atomically(as_path(args.output), b"".join(lines))
    return images.finish()
