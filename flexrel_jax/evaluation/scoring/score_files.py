"""Scores a file of predictions against a file of ground truth. Nothing here needs a model or JAX."""

import collections
import logging
from typing import Any

import numpy as np
from etils import epath

from flexrel_jax.evaluation.metrics import densecap
from flexrel_jax.evaluation.metrics.bootstrap import Estimates
from flexrel_jax.evaluation.metrics.captions import caption_metrics
from flexrel_jax.evaluation.metrics.java_tools import sentence_meteor
from flexrel_jax.evaluation.scoring import prediction_files, preference_study
from flexrel_jax.evaluation.scoring.answer_scores import mean_by_image, question_scores
from flexrel_jax.evaluation.scoring.prediction_files import NOTHING, Placed, Size, require_known
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.sources import vg_files
from flexrel_jax.input_pipeline.sources.coco_file import read_coco_captions, read_coco_file
from flexrel_jax.input_pipeline.sources.questions import read_answers
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

logger = logging.getLogger(__name__)

_Regions = dict[str, list[vg_files.Region]]


def as_json(estimates: Estimates, **more: Any) -> dict[str, Any]:
    values = {name: estimate.value for name, estimate in estimates.items()}
    return values | {"intervals": {name: [e.low, e.high] for name, e in estimates.items()}, **more}


def _dense_truth(path: epath.Path, split: str, skips: SkipReport) -> tuple[_Regions, dict[str, Size]]:
    annotation = vg_files.ANNOTATIONS["regions"]
    if path.is_dir() or path.name == annotation.file:
        folder = path if path.is_dir() else path.parent
        wanted, listed = vg_files.split_ids(folder, split), vg_files.entries(folder / "image_data.json")
        sizes = {str(image_id): (entry["width"], entry["height"]) for image_id, entry in listed}
        found = vg_files.read_regions(folder / annotation.file, annotation, wanted, skips)
        return {str(image_id): own for image_id, own in found}, sizes
    file = read_coco_file(path, ("bbox", "caption"))
    regions: _Regions = {str(image["id"]): [] for image in file.images}
    for entry in file.annotations:
        regions.setdefault(str(entry["image_id"]), []).append((entry["bbox"], entry["caption"] or ""))
    return regions, {str(image["id"]): (image["width"], image["height"]) for image in file.images}


def score_densecap(
    truth_path: epath.Path, path: epath.Path, frame: str, split: str, text_scores: densecap.TextScores = sentence_meteor
) -> dict[str, Any]:
    detections, skips = prediction_files.read_detections(path), SkipReport()
    regions, sizes = _dense_truth(truth_path, split, skips)
    require_known(path, "image", detections, regions)
    truth, found, placed = [], [], []
    for image_id, own in progress(regions.items(), "Merging", "images"):
        groups = densecap.merge(image_id, box_ops.from_xywh([box for box, _ in own]), [text for _, text in own], skips)
        predicted = detections.get(image_id, NOTHING)
        if image_id in sizes:
            predicted = predicted._replace(boxes=prediction_files.to_pixels(predicted.boxes, sizes[image_id], frame))
            placed.append(Placed(predicted.boxes, groups.boxes, sizes[image_id]))
        elif frame != "pixels":
            raise InputError(f"{truth_path}: gives no size for image {image_id}, which --frame needs.")
        truth.append(groups)
        found.append(predicted)
    skips.log()
    if not (count := sum(len(groups.boxes) for groups in truth)):
        raise InputError(
            f"{truth_path}: has no usable region{f' in the {split} split' if truth_path.is_dir() else ''}."
        )
    prediction_files.warn_of_wrong_frame(placed)
    scores = densecap.dense_captioning_metrics(truth, found, text_scores)
    counts = {"images": len(truth), "images_with_predictions": len(detections), "merged_groups": count}
    return as_json(scores.estimates, **counts, by_threshold=scores.by_threshold, skipped=dict(skips.counts))


def score_captions(truth_path: epath.Path, path: epath.Path) -> dict[str, Any]:
    """As in COCO's evaluation, only the images that have a prediction are scored."""
    captions, references = prediction_files.read_captions(path), collections.defaultdict(list)
    for image_id, text in read_coco_captions(truth_path):
        references[image_id].append(text)
    require_known(path, "image", captions, references)
    if not captions:
        raise InputError(f"{path}: holds no predictions.")
    if len(captions) < len(references):
        logger.warning("Scoring the %d images that have a prediction, of %d.", len(captions), len(references))
    numbers = np.arange(len(captions)).tolist()
    estimates, _ = caption_metrics(list(captions.values()), [references[image] for image in captions], numbers)
    return as_json(estimates, images=len(captions))


def score_answers(truth_path: epath.Path, path: epath.Path, stem: bool) -> dict[str, Any]:
    answers, (questions, exact_match) = prediction_files.read_answers(path), read_answers(truth_path)
    require_known(path, "question", answers, {question.question_id for question in questions})
    if not (known := [question for question in questions if question.answers]):
        raise InputError(f"{truth_path}: holds no answers.")
    if unanswered := sum(question.question_id not in answers for question in known):
        logger.warning("%d of %d questions have no prediction, and count as wrong.", unanswered, len(known))
    scores, kinds = question_scores(known, answers, exact_match, stem), np.array([q.kind for q in known])
    by_kind = {kind: scores[kinds == kind].mean() for kind in sorted(set(kinds.tolist()) - {""})}
    estimates = mean_by_image(known, {"accuracy": scores})
    return as_json(estimates, questions=len(known), unanswered=unanswered, by_answer_type=by_kind)


def score_votes(key_path: epath.Path, path: epath.Path) -> dict[str, Any]:
    estimates, counts = preference_study.tally(key_path, path)
    return as_json(estimates, **counts)
