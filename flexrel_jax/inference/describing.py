"""Chooses the boxes and captions that describe an image, without saying anything twice."""

from collections.abc import Sequence

import numpy as np

from flexrel_jax.inference.captions import Caption
from flexrel_jax.input_pipeline import boxes as box_ops

_SAME_OBJECT_IOU = 0.2  # for two boxes with the same longest caption


def distinct_descriptions(by_box: Sequence[Sequence[Caption]], max_boxes: int) -> list[Caption]:
    """The captions of the best boxes that show different things. Each box's captions go from short to long."""
    kept: list[Sequence[Caption]] = []
    for box_captions in by_box:
        if not any(_same_object(box_captions[-1], earlier[-1]) for earlier in kept):
            kept.append(box_captions)
    captions = []
    for box_captions in kept[:max_boxes]:
        captions += _distinct_captions(box_captions)
    return captions


def _same_object(first: Caption, second: Caption) -> bool:
    overlap = box_ops.iou(np.array([first.box]), np.array([second.box])).item()
    return first.caption == second.caption and overlap >= _SAME_OBJECT_IOU


def _distinct_captions(captions: Sequence[Caption]) -> list[Caption]:
    by_text = {caption.caption: caption for caption in captions if caption.caption}
    return list(by_text.values())
