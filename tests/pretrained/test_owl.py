import jax
import numpy as np
import pytest
from PIL import Image

from flexrel_jax.defaults import DETECTOR
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import read_upright, resize
from flexrel_jax.models.config import FLOAT32
from flexrel_jax.models.weights import variables
from flexrel_jax.pretrained.owl.conversion import load_owl
from flexrel_jax.pretrained.owl.detector import Detector
from flexrel_jax.pretrained.owl.module import PIXEL_MEAN, PIXEL_STD

PHRASES = ["a man", "café's 12", "Red T-shirt.", "a cat"]


def reference(name, pixels):
    import torch
    import transformers

    text = transformers.CLIPTokenizer.from_pretrained(name)(PHRASES * len(pixels), padding=True, return_tensors="pt")
    images = torch.tensor(np.float32((pixels / 255 - PIXEL_MEAN) / PIXEL_STD)).permute(0, 3, 1, 2)
    with torch.no_grad():
        return transformers.AutoModelForZeroShotObjectDetection.from_pretrained(name)(pixel_values=images, **text)


def as_corners(predicted_boxes):
    centres, sides = np.split(predicted_boxes.numpy(), 2, axis=-1)
    return np.concatenate([centres - sides / 2, centres + sides / 2], axis=-1)


@pytest.mark.parametrize("model", ["owlvit", "random owlv2"])
def test_boxes_and_scores_match_transformers(photos, tiny_owl, model):
    name = DETECTOR if model == "owlvit" else str(tiny_owl)
    owl = load_owl(name, FLOAT32)
    pixels = np.stack([resize(read_upright(str(path)), owl.image_size) for path in photos[:2]])
    found = jax.jit(owl.module.apply)(variables(owl.weights), pixels)
    expected = reference(name, pixels)
    np.testing.assert_allclose(found.boxes, as_corners(expected.pred_boxes), atol=1e-3)
    scores = jax.nn.sigmoid(found.logits(np.stack([owl.text.embed(PHRASES)] * 2)))
    np.testing.assert_allclose(scores, expected.logits.sigmoid(), atol=1e-3)
    assert scores.max() > 0.05
    if model != "owlvit":
        np.testing.assert_allclose(found.objectness, expected.objectness_logits, atol=1e-3)


def test_owlv2_pads_to_a_square_and_proposes_by_objectness(tiny_owl):
    detector = Detector(str(tiny_owl))
    image = detector.prepare(Image.new("RGB", (200, 100), "white"))
    assert image.pixels[:32].min() == 255
    assert image.pixels[32:].max() == 0

    expected = reference(tiny_owl, image.pixels[None])
    boxes = box_ops.clip(as_corners(expected.pred_boxes[0]) * [1, 2, 1, 2])  # the image is the square's upper half
    best = np.where(box_ops.has_area(boxes), expected.objectness_logits[0], -np.inf).argmax()
    proposed = detector.propose(image, 5)
    np.testing.assert_allclose(proposed.boxes[0], boxes[best], atol=1e-3)
    assert np.triu(box_ops.iou(proposed.boxes, proposed.boxes), 1).max() <= 0.5
