"""Score anyone's predictions, with no model. Prints JSON."""

import argparse
import json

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
    kinds = parser.add_subparsers(dest="kind", required=True)
    for kind, (truth, predictions) in _KINDS.items():
        own = kinds.add_parser(kind, help=predictions)
        own.add_argument("--ground-truth", required=True, metavar="FILE", help=truth)
        own.add_argument("--predictions", required=True, metavar="FILE", help=predictions)
        if kind == "densecap":
            own.add_argument("--frame", choices=("pixels", "grit"), default="pixels", help="grit: a long side of 720")
            own.add_argument("--split", default="test", help="for a Visual Genome folder: test, val, train or all")
        if kind == "vqa":
            own.add_argument("--stem", action="store_true", help="compare stems (automatic for OK-VQA's official file)")


def run(args: argparse.Namespace) -> None:
    from flexrel_jax.evaluation.scoring import score_files
    from flexrel_jax.input_pipeline.support.files import as_path

    files = as_path(args.ground_truth), as_path(args.predictions)
    if args.kind == "densecap":
        scores = score_files.score_densecap(*files, args.frame, args.split)
    elif args.kind == "vqa":
        scores = score_files.score_answers(*files, args.stem)
    elif args.kind == "votes":
        scores = score_files.score_votes(*files)
    else:
        scores = score_files.score_captions(*files)
    print(json.dumps(scores, indent=2))
