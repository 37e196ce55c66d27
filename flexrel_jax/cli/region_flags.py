"""The flags that point at parts of an image."""

import argparse
from typing import Any

from flexrel_jax.cli.arguments import box


def add_regions(parser: argparse.ArgumentParser, default: str) -> None:
    """`default` says what is used when none is given."""
    text = f"in pixels; repeatable (default: {default})"
    parser.add_argument("--box", type=box, action="append", default=[], metavar="X0,Y0,X1,Y1", help=text)
    text = "a picture of the image's size, a JSON polygon or run-length code, or X,Y,X,Y,X,Y...; repeatable"
    parser.add_argument("--mask", action="append", default=[], metavar="FILE", help=text)


def regions(args: argparse.Namespace) -> list[Any] | None:
    """The boxes and then the masks, as the Python API takes them."""
    from flexrel_jax.inference.mask_files import read_mask

    return [*args.box, *map(read_mask, args.mask)] or None
