"""Print the relational similarity of two images."""

import argparse
import json

import flexrel_jax
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import box
from flexrel_jax.cli.model_argument import add_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    parser.add_argument("--box-a", type=box, metavar="X0,Y0,X1,Y1", help="a part of A, in pixels")
    parser.add_argument("--box-b", type=box, metavar="X0,Y0,X1,Y1", help="a part of B, in pixels")
    shared_flags.add_appearance(parser)
    parser.add_argument("--json", action="store_true", help="print {score, relational, appearance}")


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.inference.search_index import mix

    model = flexrel_jax.load(args.model)
    images = [args.a, args.b]
    boxes = [args.box_a, args.box_b]
    logic_a, logic_b = model.embed(images, boxes)
    look_a, look_b = model.embed_appearance(images, boxes)
    relational = logic_a @ logic_b
    appearance = look_a @ look_b
    score = mix(relational, appearance, args.appearance)
    if args.json:
        print(json.dumps({"score": float(score), "relational": float(relational), "appearance": float(appearance)}))
    else:
        print(f"{score:.4f}")
