"""Print the relational similarity of two images."""

import argparse
import json

import flexrel_jax
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import box


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared_flags.add_model(parser)
    parser.add_argument("a", metavar="A")
    parser.add_argument("b", metavar="B")
    for name in "ab":
        parser.add_argument(
            f"--box-{name}", type=box, metavar="X0,Y0,X1,Y1", help=f"a part of {name.upper()}, in pixels"
        )
    shared_flags.add_appearance(parser)
    parser.add_argument("--json", action="store_true", help="print {score, relational, appearance}")


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.inference.search_index import mix

    model, pair = flexrel_jax.load(args.model), ([args.a, args.b], [args.box_a, args.box_b])
    relational, appearance = (first @ second for first, second in (model.embed(*pair), model.embed_appearance(*pair)))
    scores = {"score": mix(relational, appearance, args.appearance), "relational": relational, "appearance": appearance}
    print(json.dumps({name: float(value) for name, value in scores.items()}) if args.json else f"{scores['score']:.4f}")
