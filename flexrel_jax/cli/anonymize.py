"""Write anonymous captions, such as "{Subject} inside {Object}"."""

import argparse

from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags

EXAMPLE = "flexrel anonymize --images photos/ --output anonymous.jsonl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--groups", metavar="DIR", help="one subfolder for each group of images with one logic")
    parser.add_argument("--images", nargs="+", metavar="IMAGE", help="single images; with --groups, only these of them")
    parser.add_argument("--output", required=True, metavar="FILE", help="a regions file; run again to carry on")
    parser.add_argument("--model", help="caption single images with this FlexRel model, in place of a VLM")
    parser.add_argument("--prompt", help="another request for the VLM")
    shared_flags.add_language_model(parser)


def _groups(folder: str | None, images: list[str] | None) -> dict[str, list[str]]:
    """Lists the images to caption by group. With no folder of groups, each image is a group of one."""
    from flexrel_jax.input_pipeline.formats.image_lists import find_images
    from flexrel_jax.input_pipeline.sources.relsim import list_groups
    from flexrel_jax.input_pipeline.support.files import existing_folder

    chosen = {path: [path] for path in find_images(images or ())}
    if not folder:
        return chosen
    groups = {}
    for name, members in list_groups(existing_folder(folder, "folder of groups")).items():
        paths = [str(member) for member in members]
        groups[str(name)] = [path for path in paths if path in chosen] if chosen else paths
    return groups


def run(args: argparse.Namespace) -> None:
    asks_a_server = bool(args.endpoint or args.llm) and not args.model
    if (args.model and args.endpoint) or not (args.groups or args.images):
        args.parser.error("give --groups or --images, and at most one of --model and --endpoint")

    import flexrel_jax
    from flexrel_jax.curation import anonymize
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    skips = SkipReport()
    output = as_path(args.output)
    groups = _groups(args.groups, args.images)
    if asks_a_server:
        llm = shared_flags.language_model(args)
        file = anonymize.CaptionFile(output, args.llm)
        anonymize.caption_groups(llm, groups, args.prompt or anonymize.PROMPT, file, skips)
    else:
        model = flexrel_jax.load(args.model or defaults.MODEL)
        file = anonymize.CaptionFile(output, f"flexrel {model.fingerprint}")
        paths = [path for group in groups.values() for path in group]
        anonymize.caption_images(model, paths, file, skips)
    skips.log()
    if not file.done:
        raise InputError("No image got a usable caption.")
    print(f"{len(file.done):,} images have a model-labelled caption in {output}")
    print(f"Train on them: flexrel train --config regions:train={output} --workdir runs/mine")
