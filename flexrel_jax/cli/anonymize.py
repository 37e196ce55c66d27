"""Write anonymous captions, such as "{Subject} inside {Object}"."""

import argparse

from flexrel_jax.cli import shared_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--groups", metavar="DIR", help="one subfolder for each group of images with one logic")
    parser.add_argument("--images", nargs="+", metavar="IMAGE", help="single images; with --groups, only these of them")
    parser.add_argument("--output", required=True, metavar="FILE", help="a regions file; run again to carry on")
    parser.add_argument("--model", help="caption single images with this FlexRel model, in place of a VLM")
    parser.add_argument("--prompt", help="another request for the VLM")
    shared_flags.add_language_model(parser)


def run(args: argparse.Namespace) -> None:
    if bool(args.model) == bool(args.endpoint) or not (args.groups or args.images):
        args.parser.error("give --groups or --images, and either --model or --endpoint and --llm")

    import flexrel_jax
    from flexrel_jax.curation import anonymize
    from flexrel_jax.input_pipeline.formats.image_lists import find_images
    from flexrel_jax.input_pipeline.sources.relsim import list_groups
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path, existing_folder
    from flexrel_jax.input_pipeline.support.skips import SkipReport

    skips, output = SkipReport(), as_path(args.output)
    groups = singles = {path: [path] for path in find_images(args.images or ())}
    if args.groups:
        listed = list_groups(existing_folder(args.groups, "folder of groups")).items()
        groups = {str(name): [str(i) for i in own if str(i) in singles or not singles] for name, own in listed}
    if args.model:
        model = flexrel_jax.load(args.model)
        file = anonymize.CaptionFile(output, f"flexrel {model.fingerprint}")
        anonymize.caption_images(model, [path for own in groups.values() for path in own], file, skips)
    else:
        llm, file = shared_flags.language_model(args), anonymize.CaptionFile(output, args.llm)
        anonymize.caption_groups(llm, groups, args.prompt or anonymize.PROMPT, file, skips)
    skips.log()
    if not file.done:
        raise InputError("No image got a usable caption.")
    print(f"{len(file.done):,} images have a model-labelled caption in {output}")
    print(f"Train on them: flexrel train --config regions:train={output} --workdir runs/mine")
