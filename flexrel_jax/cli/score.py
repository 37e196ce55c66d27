"""Score anyone's predictions, with no model. Prints JSON."""

import argparse
import json

EXAMPLE = "flexrel score densecap --ground-truth data/vg --predictions mine.json"
# For each kind of score: the help of its ground truth, and of its predictions.
_KINDS = {
    "densecap": (
        "COCO's layout with a caption on each box, or a Visual Genome folder",
        "[{image_id, bbox, caption, score}] with x, y, width, height in pixels; or GRiT's",
    ),
    "captions": ("COCO captions", "[{image_id, caption}]"),
    "vqa": ("the answers of VQAv2, OK-VQA, GQA, VizWiz, MSRVTT-QA or MSVD-QA", "[{question_id, answer}]"),
    "votes": ("the key of a preference study", "a file of votes that the study's page saved, or a folder of them"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, help="what was predicted")
    for kind, (truth, predictions) in _KINDS.items():
        command = kinds.add_parser(kind, help=predictions)
        command.add_argument("--ground-truth", required=True, metavar="FILE", help=truth)
        command.add_argument("--predictions", required=True, metavar="FILE", help=predictions)
        if kind == "densecap":
            command.add_argument(
                "--frame",
                choices=("pixels", "grit"),
                default="pixels",
                help="the boxes' unit; GRiT scales them to a long side of 720",
            )
            command.add_argument("--split", default="test", help="for a Visual Genome folder: test, val, train or all")
        if kind == "vqa":
            command.add_argument(
                "--stem", action="store_true", help="compare stems (automatic for OK-VQA's official file)"
            )


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.evaluation.scoring import score_files
    from flexrel_jax.input_pipeline.support.files import as_path

    truth = as_path(args.ground_truth)
    predictions = as_path(args.predictions)
    if args.kind == "densecap":
        scores = score_files.score_densecap(truth, predictions, args.frame, args.split)
    elif args.kind == "vqa":
        scores = score_files.score_answers(truth, predictions, args.stem)
    elif args.kind == "votes":
        scores = score_files.score_votes(truth, predictions)
    else:
        scores = score_files.score_captions(truth, predictions)
    print(json.dumps(scores, indent=2))
