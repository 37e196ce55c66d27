"""Find the part of an image that a phrase is about."""

import argparse
import json
import sys

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import region_flags
from flexrel_jax.cli.arguments import positive_int
from flexrel_jax.cli.model_argument import add_model

EXAMPLE = 'flexrel find photo.jpg "the dog on the left" --draw found.png'
_SHOWN_OF_THE_DETECTORS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("image", metavar="IMAGE", help="the image to look in")
    add("text", metavar="PHRASE", help='in quotes, such as "the dog on the left"')
    region_flags.add_regions(parser, default="the detector's boxes")
    add("--detector", default=defaults.DETECTOR, metavar="MODEL", help="finds the boxes (default: %(default)s)")
    add(
        "--top",
        type=positive_int,
        metavar="N",
        help=f"print the best N (default: all that are given, or else {_SHOWN_OF_THE_DETECTORS})",
    )
    add("--zoom", action="store_true", help="encode each small box again, with some context")
    add("--json", action="store_true", help="print [{image, box, length, caption, score}], best first")
    add("--draw", metavar="FILE.png", help="draw the best box")


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.cli.each_image import check_drawing
    from flexrel_jax.input_pipeline.formats.images import read_upright
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.pictures.result_pictures import draw_captions

    path = str(as_path(args.image))
    image = read_upright(path)
    if args.draw:
        check_drawing(as_path(args.draw), [path])
    regions = region_flags.regions(args)
    found = flexrel_jax.load(args.model).find(image, args.text, regions, zoom=args.zoom, detector=args.detector)
    found = found[: args.top or (None if regions else _SHOWN_OF_THE_DETECTORS)]
    if args.json:
        print(json.dumps([{"image": args.image, **caption.to_dict()} for caption in found], indent=2))
    else:
        for caption in found:
            box = ",".join(f"{value:.0f}" for value in caption.box)
            print(f"{box:20} {caption.score:.4f}  {caption.caption}")
    if args.draw:
        draw_captions(image, found[:1], as_path(args.draw))
        print(f"Drew {args.draw}", file=sys.stderr)
    return 0
