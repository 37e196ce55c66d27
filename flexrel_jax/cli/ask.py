"""Answer questions about an image or a video, by giving its captions to a language model."""

import argparse
import sys
from collections.abc import Iterator

import flexrel_jax
from flexrel_jax import defaults
from flexrel_jax.cli import shared_flags
from flexrel_jax.cli.arguments import positive_int


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared_flags.add_model(parser)
    parser.add_argument("file", metavar="FILE", help="an image or a video")
    parser.add_argument(
        "questions", nargs="*", metavar="QUESTION", help="a dialogue; with none, they are read from stdin"
    )
    parser.add_argument("--one-word", action="store_true", help="ask for one word, as the benchmarks do")
    parser.add_argument("--show-prompt", action="store_true", help="print what is sent; works without --endpoint")
    parser.add_argument("--max-boxes", type=positive_int, default=12, metavar="N", help="default: 12")
    parser.add_argument("--detector", default=defaults.DETECTOR, metavar="MODEL", help="default: %(default)s")
    shared_flags.add_language_model(parser)


def _typed_questions() -> Iterator[str]:
    if sys.stdin.isatty():
        print("Type a question on each line. Ctrl-D ends.", file=sys.stderr)
    return (line.strip() for line in sys.stdin if line.strip())


def run(args: argparse.Namespace) -> None:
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
