"""Writes anonymous captions into a regions file: a VLM's for groups of images, or our decoder's for single ones."""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence

from etils import epath

from flexrel_jax.api import Model
from flexrel_jax.curation.caption_replies import checked_caption
from flexrel_jax.input_pipeline.formats.image_lists import readable_images
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, image_size, read_upright
from flexrel_jax.input_pipeline.sources.regions import format_line, region_entry
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import append, is_remote, read_bytes, write_atomically
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.llm.client import LanguageModel, Messages, user_message

PROMPT = (
    "These images share one underlying logic. Write one sentence that states it, with a placeholder in curly braces, "
    "such as {Subject}, {Object} or {Place}, instead of every concrete thing. Reply with the sentence alone."
)
_IMAGES_SHOWN = 10
_IMAGES_AT_ONCE = 16
_REPLY_TOKENS = 128
_LINE_START = b'{"image": '
_LINE_END = b"}]}"


def _whole_lines(content: bytes) -> list[bytes]:
    """Splits a file into lines, without a last line of ours that a kill cut short."""
    *lines, last = content.split(b"\n")
    starts_as_ours = _LINE_START.startswith(last[: len(_LINE_START)])
    cut_short = starts_as_ours and not last.rstrip().endswith(_LINE_END)
    return lines if cut_short else [*lines, last]


class CaptionFile:
    """A regions file that grows a line at a time, so that a second run carries on.

    Each caption names the model that wrote it, and one file never mixes two models.
    """

    def __init__(self, path: epath.Path, author: str) -> None:
        if is_remote(path):
            raise InputError(f"{path}: give a local file; objects cannot be appended to.")
        self._path = path
        self._author = author
        lines = _whole_lines(read_bytes(path)) if path.exists() else []
        try:
            entries = [json.loads(line) for line in lines if line.strip()]
            authors = {entry["regions"][-1]["labelled_by"] for entry in entries}
            self.done = {entry["image"] for entry in entries}
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise InputError(f"{path}: exists, and is not from `flexrel anonymize`. Choose a new --output.") from error
        if others := authors - {author}:
            raise InputError(f"{path}: has captions by {min(others)}, not {author}. Choose a new --output.")
        write_atomically(path, b"".join(line + b"\n" for line in lines))

    def add(self, images: Sequence[str], caption: str) -> None:
        """Gives the caption to each of the images that has none yet."""
        region = region_entry(None, caption, style="anonymous", labelled_by=self._author)
        lines = [format_line(image, image, [region]) for image in images if image not in self.done]
        append(self._path, b"".join(lines))
        self.done.update(images)

    def add_texts(self, image: str, label: str, captions: Sequence[str]) -> None:
        """Gives a whole image its class label, which is no model's, and some captions."""
        regions = [region_entry(None, caption, labelled_by=self._author) for caption in captions]
        append(self._path, format_line(image, image, [region_entry(None, label, style="label"), *regions]))
        self.done.add(image)


def _readable(paths: Sequence[str], skips: SkipReport) -> Iterator[str]:
    for path in paths:
        try:
            image_size(path, apply_exif=False)
            yield path
        except UnreadableImage as error:
            skips.add("unreadable image", str(error))


def _groups_to_caption(
    groups: Mapping[str, Sequence[str]], file: CaptionFile, skips: SkipReport
) -> dict[str, list[str]]:
    """Gives the readable images of each group in which one of them still lacks a caption."""
    unfinished = {name: images for name, images in groups.items() if not file.done.issuperset(images)}
    to_do = {}
    for name, images in progress(unfinished.items(), "Checking", "groups"):
        readable = list(_readable(images, skips))
        if not file.done.issuperset(readable):
            to_do[name] = readable
    return to_do


def caption_groups(
    llm: LanguageModel, groups: Mapping[str, Sequence[str]], prompt: str, file: CaptionFile, skips: SkipReport
) -> None:
    """Asks a VLM for one caption for each group. It sees up to ten of the images, and all of them get the caption."""

    def messages(images: Sequence[str]) -> Messages:
        return [user_message(prompt, map(read_upright, images[:_IMAGES_SHOWN]))]

    to_do = _groups_to_caption(groups, file, skips)
    requests = ((name, functools.partial(messages, images)) for name, images in to_do.items())
    captions = llm.ask_all(requests, checked_caption, _REPLY_TOKENS, skips, has_answered=bool(file.done))
    for caption, images in zip(progress(captions, "Captioning", "groups", len(to_do)), to_do.values(), strict=True):
        if caption:
            file.add(images, caption)


def caption_images(model: Model, paths: Sequence[str], file: CaptionFile, skips: SkipReport) -> None:
    """Has our own decoder write an anonymous caption for each image that has none yet."""
    to_do = [path for path in paths if path not in file.done]
    for batch in in_batches(readable_images(to_do, skips, "Captioning"), _IMAGES_AT_ONCE):
        captions_by_image = model.caption([image for _, image in batch], style="anonymous")
        for (path, _), captions in zip(batch, captions_by_image, strict=True):
            text = captions[0].caption
            try:
                file.add([path], checked_caption(text))
            except ValueError as error:
                skips.add(f"unusable caption ({error})", f"{path}: {text!r}")
