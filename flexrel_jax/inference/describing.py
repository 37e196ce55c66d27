"""Chooses the boxes and captions that describe an image, without saying anything twice."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image

from flexrel_jax.inference.captions import Caption
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.pretrained.owl.detector import Detector

_SAME_OBJECT_IOU = 0.2  # for two boxes with the same longest caption
_MIN_SHARE_OF_BEST_PROPOSAL = 0.15


def propose_boxes(detector: Detector, image: Image.Image, most: int) -> Float[np.ndarray, "boxes 4"]:
    """The detector's confident boxes, best first, in pixels."""
    boxes, scores = detector.propose(detector.prepare(image), most)
    confident = scores >= _MIN_SHARE_OF_BEST_PROPOSAL * scores.max(initial=0)
    pixel_boxes = box_ops.to_pixels(boxes[confident], *image.size)
    sides = box_ops.to_xywh(pixel_boxes)[:, 2:]
    return pixel_boxes[(sides > 1).all(axis=1)].round(1)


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
