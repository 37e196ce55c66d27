"""The MODEL that some commands take first, and that may be left out."""

import argparse
from collections.abc import Sequence

from flexrel_jax import defaults


def add_model(parser: argparse.ArgumentParser) -> None:
    text = f"a workdir, an exported folder or a Hugging Face id (default: {defaults.MODEL}, which is included)"
    parser.add_argument("model", metavar="[MODEL]", help=text)
    parser.set_defaults(starts_with_model=True)


def with_model(command: argparse.ArgumentParser, words: Sequence[str]) -> list[str]:
    """Gives the words that follow a command's name, with the shipped model in front if they need one."""
    if not command.get_default("starts_with_model"):
        return list(words)
    with_default = [defaults.MODEL, *words]
    args, left_over = command.parse_known_args(with_default)
    if getattr(args, "path", "") or getattr(args, "kind", ""):  # a dataset takes the place of the images
        names_one = bool(args.images) and _starts_with_model([*args.images, "the dataset"])
    elif getattr(args, "example", ""):
        names_one = bool(args.images) and _starts_with_model([*args.images, "the example"])
    elif getattr(args, "pairs", ""):
        names_one = bool(args.a) and _starts_with_model([args.a, "the table"])
    elif hasattr(args, "images"):
        names_one = bool(args.images) and _starts_with_model([*args.images, *left_over])
    elif hasattr(args, "questions"):
        names_one = _starts_with_model([args.file, *args.questions, *left_over])
    else:
        names_one = any(not word.startswith("-") for word in left_over[:1])
    return list(words) if names_one else with_default


def _starts_with_model(names: Sequence[str]) -> bool:
    """Tells a model from the first of some files. A missing name is a model's id, unless it reads as a file's."""
    from flexrel_jax.input_pipeline.formats.images import IMAGE_SUFFIXES
    from flexrel_jax.input_pipeline.formats.videos import VIDEO_SUFFIXES
    from flexrel_jax.input_pipeline.support.files import as_path, is_address
    from flexrel_jax.storage.any_model import holds_a_model

    first = names[0]
    if first == defaults.MODEL:
        return True
    if is_address(first):
        return False
    path = as_path(first)
    if path.exists():
        return path.is_dir() and holds_a_model(path)
    return len(names) > 1 and not first.lower().endswith((*IMAGE_SUFFIXES, *VIDEO_SUFFIXES, ".txt"))
