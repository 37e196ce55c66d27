"""Question answering as in FlexCap: a text-only language model reads captions that were made without the question."""

import re
from collections.abc import Sequence
from typing import Any

from PIL import Image

from flexrel_jax.api import Model
from flexrel_jax.defaults import DESCRIBE_LENGTHS, DETECTOR
from flexrel_jax.inference.captions import Caption
from flexrel_jax.input_pipeline.formats.images import read_upright
from flexrel_jax.input_pipeline.formats.videos import VIDEO_SUFFIXES, read_frames
from flexrel_jax.llm.client import Messages, user_message
from flexrel_jax.llm.replies import without_preamble
from flexrel_jax.pretrained.owl.detector import Found

ONE_WORD = "Answer in one word."
ONE_WORD_OR_UNANSWERABLE = "Answer in one word. If the description is not enough, answer: unanswerable"
IN_A_SENTENCE = "Answer briefly."
ANSWER_TOKENS = 200

_WHOLE_IMAGE_LENGTHS = (6, 9, 12)
_IMAGE_PREAMBLE = (
    "You answer questions about an image from its description. Each object has captions and a box "
    "[cx, cy, w, h]: its centre, width and height in pixels, from the top left corner."
)
_VIDEO_PREAMBLE = "You answer questions about a video from the captions of evenly spaced frames, in order."


def _by_box(captions: Sequence[Caption]) -> dict[tuple[float, ...], list[str]]:
    boxes: dict[tuple[float, ...], list[str]] = {}
    for caption in captions:
        boxes.setdefault(caption.box, []).append(caption.caption)
    return boxes


def _whole_image_captions(model: Model, image: Image.Image) -> list[str]:
    texts = [caption.caption for caption in model.caption(image, length=_WHOLE_IMAGE_LENGTHS)]
    return list(dict.fromkeys(texts))


def _centre_and_size(box: Sequence[float]) -> list[int]:
    x0, y0, x1, y1 = box
    return [round((x0 + x1) / 2), round((y0 + y1) / 2), round(x1 - x0), round(y1 - y0)]


def describe_image(model: Model, image: Image.Image, **options: Any) -> str:
    """Writes what the language model is told of an image. `options` go to `Model.describe`."""
    by_box = _by_box(model.describe(image, **options))
    return _image_text(model, image, [_object_line(texts, box) for box, texts in by_box.items()])


def describe_detections(
    model: Model, image: Image.Image, found: Found, attributes: Sequence[str], with_scores: bool
) -> str:
    """Like `describe_image`, by FlexCap's protocol: every box is captioned, at several lengths and with prefixes.

    Args:
        model: Writes the captions.
        image: The upright image.
        found: A detector's boxes, in pixels.
        attributes: The names of the prefixes.
        with_scores: Whether to give each box's detection score, as the paper does for VizWiz.
    """
    captions = model.caption(image, found.boxes, length=DESCRIBE_LENGTHS)
    if attributes:
        captions += model.caption(image, found.boxes, attribute=attributes)
    lines = []
    for (box, texts), score in zip(_by_box(captions).items(), found.scores, strict=True):
        line = _object_line(list(dict.fromkeys(texts)), box)
        lines.append(f"{line} detection score {score:.2f}" if with_scores else line)
    return _image_text(model, image, lines)


def _object_line(texts: Sequence[str], box: Sequence[float]) -> str:
    return f"{'; '.join(texts)} {_centre_and_size(box)}"


def _image_text(model: Model, image: Image.Image, object_lines: Sequence[str]) -> str:
    lines = [
        _IMAGE_PREAMBLE,
        f"The image has height {image.height} and width {image.width}.",
        f"Whole image: {'; '.join(_whole_image_captions(model, image))}",
        "Objects:",
    ]
    return "\n".join([*lines, *object_lines])


def _describe_video(model: Model, path: str, **options: Any) -> str:
    lines = [_VIDEO_PREAMBLE]
    for number, frame in enumerate(read_frames(path), 1):
        one_per_object = [texts[-1] for texts in _by_box(model.describe(frame, **options)).values()]
        distinct = dict.fromkeys(_whole_image_captions(model, frame) + one_per_object)
        lines.append(f"Frame {number}: {'; '.join(distinct)}")
    return "\n".join(lines)


def describe_file(model: Model, path: str, max_boxes: int, detector: str = DETECTOR) -> str:
    """Writes what the language model is told of an image file or a video file."""
    if path.lower().endswith(VIDEO_SUFFIXES):
        return _describe_video(model, path, max_boxes=max_boxes, detector=detector)
    return describe_image(model, read_upright(path), max_boxes=max_boxes, detector=detector)


def build_messages(description: str, history: Sequence[tuple[str, str]], question: str, request: str) -> Messages:
    """Builds the chat for one question. Only its first turn holds the description.

    Args:
        description: What `describe_file` wrote. An empty one gives the question-only baseline.
        history: The earlier questions, each with its answer.
        question: What to ask now.
        request: The kind of answer wanted, such as `ONE_WORD`.
    """
    questions = [earlier for earlier, _ in history] + [question]
    answers = [answer for _, answer in history]
    first_turn, *later_turns = [f"Question: {text}\n{request}" for text in questions]
    messages = [user_message(f"{description}\n\n{first_turn}".strip())]
    for answer, turn in zip(answers, later_turns, strict=True):
        messages += [{"role": "assistant", "content": answer}, user_message(turn)]
    return messages


def free_answer(reply: str) -> str:
    """Takes any reply that is not empty as the answer."""
    if not reply.strip():
        raise ValueError("empty")
    return reply.strip()


def short_answer(reply: str) -> str:
    """Takes the bare answer from a reply, in lower case and without a preamble or punctuation.

    The VQA metric leaves an answer as it is when the annotators agree, and "Yes." would then be wrong.
    """
    first_line = free_answer(without_preamble(reply)).splitlines()[0].lower()
    answer = re.sub(r"^\W*(?:the )?answer(?: is)?\b:?", "", first_line).strip(" \t.,!*\"'`")
    if not answer or answer.endswith(":"):
        raise ValueError("no answer")
    return answer
