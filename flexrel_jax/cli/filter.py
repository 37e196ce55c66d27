"""Keep the images that carry a relational pattern."""

import argparse

from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import fraction

EXAMPLE = "flexrel filter photos/ --positive good/ --negative bad/ --output filtered"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared_flags.add_images(parser)
    parser.add_argument("--output", required=True, metavar="DIR", help="gets kept.txt, scores.csv and report.json")
    parser.add_argument("--prompt", help="another yes-or-no question for the VLM")
    shared_flags.add_language_model(parser)
    examples = parser.add_argument_group("or a classifier")
    examples.add_argument("--positive", metavar="DIR", help="examples to keep")
    examples.add_argument("--negative", metavar="DIR", help="examples to drop")
    examples.add_argument("--threshold", type=fraction, default=0.5, help="keep scores above this (default: 0.5)")
    examples.add_argument(
        "--siglip", default=defaults.SIGLIP, metavar="MODEL", help="embeds the images (default: %(default)s)"
    )


def run(args: argparse.Namespace) -> None:
    by_language_model = args.endpoint and not (args.positive or args.negative)
    by_examples = args.positive and args.negative and not args.endpoint
    if not (by_language_model or by_examples):
        args.parser.error("give either --endpoint and --llm, or --positive and --negative")

    from flexrel_jax.curation import image_filter
    from flexrel_jax.input_pipeline.formats.image_lists import find_images
    from flexrel_jax.input_pipeline.support.errors import InputError
    from flexrel_jax.input_pipeline.support.files import as_path
    from flexrel_jax.input_pipeline.support.skips import SkipReport
    from flexrel_jax.pretrained.siglip.image_embedder import Siglip

    paths = find_images(args.images)
    skips = SkipReport()
    output = as_path(args.output)
    if by_language_model:
        llm = shared_flags.language_model(args)
        scores = image_filter.ask_model(llm, paths, args.prompt or image_filter.PROMPT, skips)
        about = {"labelled_by": args.llm}
    else:
        positive = find_images([args.positive])
        negative = find_images([args.negative])
        classifier = image_filter.Classifier(Siglip(args.siglip), positive, negative, skips)
        held_out = classifier.held_out(args.threshold)
        print(f"Held out: precision {held_out['precision']:.3f}, recall {held_out['recall']:.3f}")
        about = {"held_out": held_out}
        scores = classifier.scores(paths)
    skips.log()
    if not scores:
        raise InputError("No image could be judged.")
    kept = image_filter.write_outcome(scores, args.threshold, about, skips, output)
    print(f"Kept {len(kept):,} of {len(scores):,} images: {output / 'kept.txt'}")
