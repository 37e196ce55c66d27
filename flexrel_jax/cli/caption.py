"""Caption images, or boxes in them, at any length."""

import argparse
import dataclasses
import functools
import json

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import box, fraction, lengths
from flexrel_jax.cli.model_argument import add_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    shared_flags.add_images(parser)
    add = parser.add_argument
    add(
        "--box",
        type=box,
        action="append",
        metavar="X0,Y0,X1,Y1",
        help="in pixels; repeatable (default: the whole image)",
    )
    add("--length", type=lengths, action="extend", metavar="1,4,8", help="in words (default: the model chooses)")
    add("--exact", action="store_true", help="make the length hold by construction")
    add("--prefix", action="append", default=[], metavar="TEXT", help="how it starts; counts towards the length")
    attributes = ", ".join(defaults.ATTRIBUTE_PREFIXES)
    add("--attribute", action="append", default=[], metavar="NAME", help=f"ask for one word: {attributes}")
    add("--style", choices=("caption", "label", "anonymous"), default="caption")
    add("--top-p", type=fraction, metavar="P", help="sample, in place of greedy decoding")
    add("--seed", type=int, default=0)
    add("--zoom", action="store_true", help="encode each small box again, with some context")
    add("--json", action="store_true", help="print [{image, box, length, caption, score}]")
    add("--draw", metavar="PATH", help="a .png file for one image, or a folder")


def run(args: argparse.Namespace) -> int:
    from flexrel_jax.cli.each_image import EachImage

    images = EachImage(args.images, args.draw)
    model = flexrel_jax.load(args.model)
    caption_image = functools.partial(
        model.caption,
        boxes=args.box,
        length=args.length,
        prefix=args.prefix,
        attribute=args.attribute,
        exact=args.exact,
        style=args.style,
        top_p=args.top_p,
        seed=args.seed,
        zoom=args.zoom,
    )
    entries = []
    for path, captions in images.map(caption_image):
        entries += [{"image": images.as_typed(path), **dataclasses.asdict(caption)} for caption in captions]
        if not args.json:
            images.print_captions(path, captions)
    if args.json:
        print(json.dumps(entries, indent=2))
    return images.finish()
