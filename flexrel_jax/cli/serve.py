"""Open a local page to point at things, find them, ask and search."""

import argparse

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.model_argument import add_model

EXAMPLE = "flexrel serve --port 7860"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on (default: %(default)s). There is no login"
    )
    parser.add_argument(
        "--port",
        type=int,
        choices=range(2**16),
        default=7860,
        metavar="N",
        help="the port to listen on (default: 7860)",
    )
    parser.add_argument("--index", metavar="DIR", help="from `flexrel index`, to find similar images in")
    parser.add_argument(
        "--detector", default=defaults.DETECTOR, metavar="MODEL", help="finds the boxes (default: %(default)s)"
    )
    shared_flags.add_language_model(parser)


def run(args: argparse.Namespace) -> None:
    llm = shared_flags.language_model(args) if args.endpoint else None

    from flexrel_jax.demo.routes import Demo
    from flexrel_jax.demo.server import serve
    from flexrel_jax.inference.search_index import SearchIndex
    from flexrel_jax.input_pipeline.support.files import as_path

    model = flexrel_jax.load(args.model)
    index = SearchIndex(as_path(args.index), model.fingerprint) if args.index else None
    serve(Demo(model, args.detector, index, llm, args.model), args.host, args.port)
