"""Scores a file of predictions against a file of ground truth. Nothing here needs a model or JAX."""

import collections
import logging
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from flexrel_jax.evaluation.metrics import densecap
from flexrel_jax.evaluation.metrics.bootstrap import Estimates
from flexrel_jax.evaluation.metrics.captions import caption_metrics
from flexrel_jax.evaluation.metrics.meteor import sentence_meteor
from flexrel_jax.evaluation.scoring import box_frames, prediction_files, preference_study
from flexrel_jax.evaluation.scoring.answer_scores import mean_by_image, question_scores, too_long
from flexrel_jax.evaluation.scoring.box_frames import Placed, Size
from flexrel_jax.evaluation.scoring.prediction_files import NOTHING, require_known
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.sources import vg_files
from flexrel_jax.input_pipeline.sources.coco_file import listed_size, read_coco_captions, read_coco_file
from flexrel_jax.input_pipeline.sources.questions import read_answers
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

logger = logging.getLogger(__name__)


class _DenseTruth(NamedTuple):
    """Ground truth for dense captioning, by image id."""

    regions: dict[str, list[vg_files.Region]]
    sizes: dict[str, Size]


def as_json(estimates: Estimates, **more: Any) -> dict[str, Any]:
    """Lays scores out as `flexrel score` prints them: the values, their intervals, and then anything more."""
    values = {name: estimate.value for name, estimate in estimates.items()}
    intervals = {name: [estimate.low, estimate.high] for name, estimate in estimates.items()}
    return {**values, "intervals": intervals, **more}


def _read_dense_truth(path: epath.Path, split: str, skips: SkipReport) -> _DenseTruth:
    if path.is_dir():
        return _read_visual_genome(path, split, skips)
    if path.name == vg_files.ANNOTATIONS["regions"].file:
        return _read_visual_genome(path.parent, split, skips)
    return _read_coco_layout(path, skips)


def _read_visual_genome(folder: epath.Path, split: str, skips: SkipReport) -> _DenseTruth:
    annotation = vg_files.ANNOTATIONS["regions"]
    wanted = vg_files.split_ids(folder, split)
    images = vg_files.entries(folder / "image_data.json")
    sizes = {str(image_id): (image["width"], image["height"]) for image_id, image in images}
    by_image = vg_files.read_regions(folder / annotation.file, annotation, wanted, skips)
    return _DenseTruth({str(image_id): regions for image_id, regions in by_image}, sizes)


def _read_coco_layout(path: epath.Path, skips: SkipReport) -> _DenseTruth:
    file = read_coco_file(path, ("bbox", "caption"))
    truth = _DenseTruth(regions={}, sizes={})
    for index, image in enumerate(file.images):
        if not (size := listed_size(image)):
            raise InputError(f"{path}: images[{index}] has no width and height above 0.")
        truth.regions[image["id"]] = []
        truth.sizes[image["id"]] = size
    for index, entry in enumerate(file.annotations):
        box = entry.get("bbox")
        if box and entry["image_id"] is not None:
            truth.regions.setdefault(entry["image_id"], []).append((box, entry.get("caption") or ""))
        else:
            skips.add("annotation with no box or no image", f"{path.name}, annotations[{index}]")
    return truth


def _merge(image_id: str, regions: list[vg_files.Region], skips: SkipReport) -> densecap.Groups:
    boxes = box_ops.from_xywh([box for box, _ in regions])
    return densecap.merge(image_id, boxes, [text for _, text in regions], skips)


def score_densecap(
    truth_path: epath.Path, path: epath.Path, frame: str, split: str, text_scores: densecap.TextScores = sentence_meteor
) -> dict[str, Any]:
    """Scores captioned boxes by dense-captioning mAP. An image with no prediction counts as all missed."""
    skips = SkipReport()
    predicted = prediction_files.read_detections(path)
    truth = _read_dense_truth(truth_path, split, skips)
    require_known(path, "image", predicted, truth.regions)

    merged = []
    found = []
    placed = []
    for image_id, regions in progress(truth.regions.items(), "Merging", "images"):
        groups = _merge(image_id, regions, skips)
        detections = predicted.get(image_id, NOTHING)
        if image_id in truth.sizes:
            size = truth.sizes[image_id]
            detections = detections._replace(boxes=box_frames.to_pixels(detections.boxes, size, frame))
            placed.append(Placed(detections.boxes, groups.boxes, size))
        elif frame != "pixels":
            raise InputError(f"{truth_path}: gives no size for image {image_id}, which --frame needs.")
        merged.append(groups)
        found.append(detections)
    skips.log()

    group_count = sum(len(groups.boxes) for groups in merged)
    if not group_count:
        where = f" in the {split} split" if truth_path.is_dir() else ""
        raise InputError(f"{truth_path}: has no usable region{where}.")
    box_frames.warn_of_wrong_frame(placed)
    scores = densecap.dense_captioning_metrics(merged, found, text_scores)
    return as_json(
        scores.estimates,
        images=len(merged),
        images_with_predictions=len(predicted),
        merged_groups=group_count,
        by_threshold=scores.by_threshold,
        skipped=dict(skips.counts),
    )


def score_captions(truth_path: epath.Path, path: epath.Path) -> dict[str, Any]:
    """Scores one caption an image. As in COCO's evaluation, only the images that have a prediction count."""
    captions = prediction_files.read_captions(path)
    references = collections.defaultdict(list)
    for image_id, text in read_coco_captions(truth_path):
        references[image_id].append(text)
    require_known(path, "image", captions, references)
    if not captions:
        raise InputError(f"{path}: holds no predictions.")
    if len(captions) < len(references):
        logger.warning("Scoring the %d images that have a prediction, of %d.", len(captions), len(references))

    their_references = [references[image_id] for image_id in captions]
    estimates, _ = caption_metrics(list(captions.values()), their_references, range(len(captions)))
    return as_json(estimates, images=len(captions))


def score_answers(truth_path: epath.Path, path: epath.Path, stem: bool) -> dict[str, Any]:
    """Scores answers by their benchmark's metric. A question with no prediction counts as wrong."""
    answers = prediction_files.read_answers(path)
    all_questions, exact_match = read_answers(truth_path)
    require_known(path, "question", answers, {question.question_id for question in all_questions})
    questions = [question for question in all_questions if question.answers]
    if not questions:
        raise InputError(f"{truth_path}: holds no answers.")
    unanswered = sum(question.question_id not in answers for question in questions)
    if unanswered:
        logger.warning("%d of %d questions have no prediction, and count as wrong.", unanswered, len(questions))

    scores = question_scores(questions, answers, exact_match, stem)
    kinds = np.array([question.kind for question in questions])
    by_kind = {kind: scores[kinds == kind].mean() for kind in np.unique(kinds).tolist() if kind}
    estimates = mean_by_image(questions, {"accuracy": scores})
    too_long(questions, answers)  # for its warning
    return as_json(estimates, questions=len(questions), unanswered=unanswered, by_answer_type=by_kind)


def score_votes(key_path: epath.Path, path: epath.Path) -> dict[str, Any]:
    """Tallies the votes of a preference study."""
    estimates, counts = preference_study.tally(key_path, path)
    return as_json(estimates, **counts)
