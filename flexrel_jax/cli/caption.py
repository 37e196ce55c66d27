"""Caption images, or boxes, masks and points in them, at any length. With --regions, label a whole dataset."""

import argparse
import functools
import json
import pathlib
import sys
from typing import TYPE_CHECKING, Any

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import region_flags, shared_flags, source_flags
from flexrel_jax.cli.arguments import fraction, lengths, point, positive_int, shard
from flexrel_jax.cli.model_argument import add_model

if TYPE_CHECKING:
    from flexrel_jax.inference.caption_request import CaptionOptions

EXAMPLE = "flexrel caption --example coffee --box 170,15,412,305 --length 1,4,8"
_EXAMPLES = {path.stem: path for path in sorted(pathlib.Path(flexrel_jax.__file__).parent.glob("demo/photos/*.jpg"))}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    shared_flags.add_images(parser, required=False)
    parser.add_argument("--example", choices=_EXAMPLES, help="caption an included photograph, in place of IMAGE")
    region_flags.add_regions(parser, default="the whole image")
    add = parser.add_argument
    add("--point", type=point, action="append", default=[], metavar="X,Y", help="picks a likely box there; repeatable")
    add("--detector", default=defaults.DETECTOR, metavar="MODEL", help="finds that box (default: %(default)s)")
    add("--length", type=lengths, action="extend", metavar="1,4,8", help="in words (default: the model chooses)")
    add("--exact", action="store_true", help="make the length hold by construction")
    add("--prefix", action="append", default=[], metavar="TEXT", help="how it starts; counts towards the length")
    attributes = ", ".join(defaults.ATTRIBUTE_PREFIXES)
    add("--attribute", action="append", default=[], metavar="NAME", help=f"ask for one word: {attributes}")
    add(
        "--style",
        choices=("caption", "label", "anonymous"),
        default="caption",
        help="a phrase, a class name, or one with {Placeholders}",
    )
    add("--zoom", action="store_true", help="encode each small box again, with some context")
    add("--json", action="store_true", help="print [{image, box, length, caption, score}]")
    add("--draw", metavar="PATH", help="a .png file for one image, or a folder")

    add = parser.add_argument_group("more than one answer").add_argument
    add("--samples", type=positive_int, default=1, metavar="N", help="draw N captions, or give the N best beams")
    add("--temperature", type=float, metavar="T", help="sample; above 1 the draws vary more (default: 1)")
    add("--top-p", type=fraction, metavar="P", help="sample from this much of the probability (default: 0.9)")
    add("--seed", type=int, default=0, help="decides the samples (default: 0)")
    add("--beams", type=positive_int, default=1, metavar="N", help="search with N beams, in place of greedy decoding")

    dataset = source_flags.add_source(parser, "--regions", "caption this dataset's own boxes, in place of IMAGE")
    dataset.add_argument("--output", metavar="FILE", help="a regions file (.jsonl), or COCO's layout (.json)")
    dataset.add_argument("--shard", type=shard, metavar="I/N", help="take only this part of its images")


def run(args: argparse.Namespace) -> int:
    options: CaptionOptions = {
        "length": args.length,
        "prefix": args.prefix,
        "attribute": args.attribute,
        "exact": args.exact,
        "style": args.style,
        "top_p": args.top_p,
        "seed": args.seed,
        "zoom": args.zoom,
        "samples": args.samples,
        "temperature": args.temperature,
        "beams": args.beams,
    }
    if args.example:
        args.images = [*(args.images or ()), str(_EXAMPLES[args.example])]
    if args.path or args.kind:
        if args.images or args.box or args.mask or args.point or args.draw or args.json or not args.output:
            args.parser.error("--regions needs --output, and takes no IMAGE, --box, --mask, --point, --draw or --json")
        return _label_dataset(args, options)
    if not args.images:
        args.parser.error("the following arguments are required: IMAGE, --example or --regions")
    if args.output or args.shard:
        args.parser.error("--output and --shard go with --regions")
    return _caption_images(args, options)


def _caption_images(args: argparse.Namespace, options: "CaptionOptions") -> int:
    from flexrel_jax.cli.each_image import EachImage

    images = EachImage(args.images, args.draw)
    regions = region_flags.regions(args)
    model = flexrel_jax.load(args.model)
    caption_image = functools.partial(
        model.caption, boxes=regions, points=args.point or None, detector=args.detector, **options
    )
    entries = []
    for path, captions in images.map(caption_image):
        image_entries = [{"image": images.as_typed(path), **caption.to_dict()} for caption in captions]
        if args.point:
            _say_what_was_picked([None] * len(regions or ()) + args.point, image_entries)
        entries += image_entries
        if not args.json:
            images.print_captions(path, captions)
    if args.json:
        print(json.dumps(entries, indent=2))
    return images.finish()


def _say_what_was_picked(points: list[Any], entries: list[dict[str, Any]]) -> None:
    """Names each point's box, and adds the point to its entries. `points` has None for the other regions."""
    captions_per_region = len(entries) // len(points)
    for number, given in enumerate(points):
        first = number * captions_per_region
        if given:
            box = ",".join(f"{value:g}" for value in entries[first]["box"])
            print("The point {:g},{:g} picked the box".format(*given), box, file=sys.stderr)
            for entry in entries[first : first + captions_per_region]:
                entry["point"] = given


def _label_dataset(args: argparse.Namespace, options: "CaptionOptions") -> int:
    from flexrel_jax.curation.labelling import LabelFile, label_dataset
    from flexrel_jax.inference.datasets import open_for_boxes
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipLog

    output = LabelFile(as_path(args.output))
    skips = SkipLog()
    source = open_for_boxes(source_flags.source_config(args), skips)
    try:
        label_dataset(flexrel_jax.load(args.model), source, output, args.shard or (0, 1), options, skips)
    finally:
        skips.log()
    print(f"Wrote {output.path}")
    return 0
