"""Find the images and regions in an index that share an image's logic, or fit an anonymous caption."""

import argparse
import json

import flexrel_jax
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import box, positive_int
from flexrel_jax.cli.model_argument import add_model

EXAMPLE = "flexrel search --index photos.index --image query.jpg --draw results.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--index", required=True, metavar="DIR", help="an index from `flexrel index`")
    query = parser.add_mutually_exclusive_group(required=True)
    query.add_argument("--image", metavar="FILE", help="find what shares this image's logic")
    query.add_argument("--text", help='find what fits an anonymous caption, such as "{Subject} inside {Object}"')
    parser.add_argument("--box", type=box, metavar="X0,Y0,X1,Y1", help="a part of --image, in pixels")
    shared_flags.add_appearance(parser)
    parser.add_argument("--top", type=positive_int, default=7, metavar="N", help="the number of matches (default: 7)")
    parser.add_argument("--json", action="store_true", help="print [{image, score, relational, appearance, box}]")
    parser.add_argument("--draw", metavar="FILE.png", help="draw the query and the results")


def run(args: argparse.Namespace) -> None:
    if args.image is None and (args.box or args.appearance or not args.text.strip()):
        args.parser.error("--text needs words, and takes neither --box nor --appearance")

    from flexrel_jax.inference.search_index import SearchIndex
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.pictures.result_pictures import draw_matches

    model = flexrel_jax.load(args.model)
    index = SearchIndex(as_path(args.index), model.fingerprint)
    if args.image is None:
        matches = index.search(model.embed_text(args.text), top=args.top)
    else:
        relational = model.embed(args.image, args.box)
        appearance = model.embed_appearance(args.image, args.box)
        matches = index.search(relational, appearance, args.appearance, args.top, exclude=str(as_path(args.image)))
    if args.json:
        print(json.dumps([match._asdict() for match in matches], indent=2))
    else:
        for match in matches:
            part = "  " + ",".join(f"{value:g}" for value in match.box) if match.box else ""
            print(f"{match.score:.4f}  {match.image}{part}")
    if args.draw:
        draw_matches(args.image, args.box, args.text, matches, as_path(args.draw))
