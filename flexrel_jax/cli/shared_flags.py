"""The flags that several commands share."""

import argparse
from typing import TYPE_CHECKING

from flexrel_jax.cli.arguments import positive_int, signed_fraction

if TYPE_CHECKING:
    from flexrel_jax.llm.client import LanguageModel


def add_images(parser: argparse.ArgumentParser, required: bool = True) -> None:
    images = parser.add_argument("images", nargs="+", metavar="IMAGE", help="files, folders, or .txt files of paths")
    images.required = required  # with nargs="*", a flag before the images would hide them


def add_appearance(parser: argparse.ArgumentParser) -> None:
    text = "how much looks count, from -1 to 1: 0 is logic alone, and -0.3 asks for the same logic, different look"
    parser.add_argument("--appearance", type=signed_fraction, default=0.0, metavar="W", help=text)


def add_language_model(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("language model (the key, if one is needed, comes from OPENAI_API_KEY)")
    group.add_argument("--endpoint", metavar="URL", help="OpenAI-compatible, such as http://127.0.0.1:8000/v1")
    group.add_argument("--llm", default="", metavar="NAME", help="the model's name there")
    group.add_argument("--concurrency", type=positive_int, default=4, metavar="N", help="requests at once (default: 4)")
    group.add_argument(
        "--timeout",
        type=positive_int,
        default=120,
        metavar="SECONDS",
        help="the time that a request may take (default: 120)",
    )
    group.add_argument(
        "--retries",
        type=int,
        choices=range(11),
        default=3,
        metavar="N",
        help="how often to repeat a failed request (default: 3)",
    )
    group.add_argument(
        "--max-tokens",
        type=positive_int,
        default=4096,
        metavar="N",
        help="the longest reply, thinking included (default: 4096)",
    )


def language_model(args: argparse.Namespace) -> "LanguageModel":
    """Makes the client that `add_language_model`'s flags describe."""
    if not (args.endpoint and args.llm):
        args.parser.error("give --endpoint URL and --llm NAME")

    from flexrel_jax.config.schema import LanguageModelConfig
    from flexrel_jax.llm.client import LanguageModel

    config = LanguageModelConfig(
        endpoint=args.endpoint,
        model=args.llm,
        concurrency=args.concurrency,
        timeout=args.timeout,
        retries=args.retries,
        max_tokens=args.max_tokens,
    )
    return LanguageModel(config)
