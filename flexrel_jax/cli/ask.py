"""Answer questions about an image or a video, by giving its captions to a language model."""

import argparse
import sys
from collections.abc import Iterator

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import positive_int
from flexrel_jax.cli.model_argument import add_model

EXAMPLE = 'flexrel ask photo.jpg "What is the dog doing?"'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("file", metavar="FILE", help="an image or a video")
    parser.add_argument(
        "questions", nargs="*", metavar="QUESTION", help="a dialogue; with none, they are read from stdin"
    )
    parser.add_argument("--one-word", action="store_true", help="ask for one word, as the benchmarks do")
    parser.add_argument("--show-prompt", action="store_true", help="print what is sent; works without --endpoint")
    parser.add_argument(
        "--max-boxes", type=positive_int, default=12, metavar="N", help="describe at most this many (default: 12)"
    )
    parser.add_argument(
        "--detector", default=defaults.DETECTOR, metavar="MODEL", help="finds the boxes (default: %(default)s)"
    )
    shared_flags.add_language_model(parser)


def _typed_questions() -> Iterator[str]:
    if sys.stdin.isatty():
        print("Type a question on each line. Ctrl-D ends.", file=sys.stderr)
    return (line.strip() for line in sys.stdin if line.strip())


def run(args: argparse.Namespace) -> None:
    if args.endpoint or args.llm or args.show_prompt:
        _answer_from_captions(args)
    else:
        _answer_with_backbone(args)


def _answer_with_backbone(args: argparse.Namespace) -> None:
    """Lets the model's pretrained backbone look at the image, which needs no server."""
    from flexrel_jax.inference.backbone_answers import BackboneDialogue
    from flexrel_jax.inference.compilation_cache import keep_compiled_programs
    from flexrel_jax.input_pipeline.formats.images import read_upright
    from flexrel_jax.input_pipeline.formats.videos import VIDEO_SUFFIXES
    from flexrel_jax.llm import questions
    from flexrel_jax.storage.any_model import read_facts, read_model

    backbone = read_facts(args.model).config.backbone.name
    if not backbone or args.file.lower().endswith(VIDEO_SUFFIXES):
        args.parser.error(
            "give --endpoint URL and --llm NAME; only a model with a backbone answers alone, from an image"
        )
    image = read_upright(args.file)
    print(
        f"With no --endpoint, {backbone} answers from the image. "
        "This is not the paper's method, in which a language model reads the captions.",
        file=sys.stderr,
    )
    keep_compiled_programs()
    dialogue = BackboneDialogue(read_model(args.model), image)
    for question in args.questions or _typed_questions():
        if args.one_word:
            print(dialogue.ask(f"{question}\n{questions.ONE_WORD}", questions.ANSWER_TOKENS).rstrip("."), flush=True)
        else:
            print(dialogue.ask(question, questions.ANSWER_TOKENS), flush=True)


def _answer_from_captions(args: argparse.Namespace) -> None:
    """Answers as FlexCap does."""
    only_shows_prompt = args.show_prompt and not args.endpoint
    llm = None if only_shows_prompt else shared_flags.language_model(args)

    from flexrel_jax.llm import questions

    model = flexrel_jax.load(args.model)
    description = questions.describe_file(model, args.file, args.max_boxes, args.detector)
    request = questions.ONE_WORD if args.one_word else questions.IN_A_SENTENCE
    parse = questions.short_answer if args.one_word else questions.free_answer
    history: list[tuple[str, str]] = []
    for question in args.questions or _typed_questions():
        messages = questions.build_messages(description, history, question, request)
        if args.show_prompt:
            print(messages[-1]["content"], end="\n\n")
        if llm:
            answer = llm.ask(messages, parse, questions.ANSWER_TOKENS)
            history.append((question, answer))
            print(answer, flush=True)
