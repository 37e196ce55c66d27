"""Question answering as in FlexCap: a text-only language model reads captions that were made without the question."""

import re
from collections.abc import Sequence
from typing import Any

from PIL import Image

from flexrel_jax.api import Caption, Model
from flexrel_jax.defaults import DETECTOR
from flexrel_jax.input_pipeline.formats.images import read_upright
from flexrel_jax.input_pipeline.formats.videos import VIDEO_SUFFIXES, read_frames
from flexrel_jax.llm.client import Messages, user_message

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


def _whole(model: Model, image: Image.Image) -> list[str]:
    return list(dict.fromkeys(own.caption for own in model.caption(image, length=_WHOLE_IMAGE_LENGTHS)))


def describe_image(model: Model, image: Image.Image, **options: Any) -> str:
    lines = [_IMAGE_PREAMBLE, f"The image has height {image.height} and width {image.width}."]
    lines += [f"Whole image: {'; '.join(_whole(model, image))}", "Objects:"]
    for (x0, y0, x1, y1), texts in _by_box(model.describe(image, **options)).items():
        lines.append(f"{'; '.join(texts)} {[round(v) for v in ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0)]}")
    return "\n".join(lines)


def describe_file(model: Model, path: str, max_boxes: int, detector: str = DETECTOR) -> str:
    """What the language model is told of an image or a video."""
    if not path.lower().endswith(VIDEO_SUFFIXES):
        return describe_image(model, read_upright(path), max_boxes=max_boxes, detector=detector)
    lines = [_VIDEO_PREAMBLE]
    for number, frame in enumerate(read_frames(path), 1):
        objects = _by_box(model.describe(frame, max_boxes=max_boxes, detector=detector)).values()
        lines.append(f"Frame {number}: {'; '.join(dict.fromkeys(_whole(model, frame) + [t[-1] for t in objects]))}")
    return "\n".join(lines)


def build_messages(description: str, history: Sequence[tuple[str, str]], question: str, request: str) -> Messages:
    """`history` holds the earlier questions and answers. With no description, this is the question-only baseline."""
    asked = [f"Question: {text}\n{request}" for text in (*(earlier for earlier, _ in history), question)]
    messages = [user_message(f"{description}\n\n{asked[0]}".strip())]
    for (_, answer), text in zip(history, asked[1:], strict=True):
        messages += [{"role": "assistant", "content": answer}, user_message(text)]
    return messages


def free_answer(reply: str) -> str:
    if not reply.strip():
        raise ValueError("empty")
    return reply.strip()


def short_answer(reply: str) -> str:
    """The metric leaves an answer as it is when the annotators agree, and "Yes." would then be wrong."""
    first_line = free_answer(reply).splitlines()[0].lower()
    return re.sub(r"^\W*(?:the )?answer(?: is)?\b:?", "", first_line).strip(" \t.,!*\"'`")
