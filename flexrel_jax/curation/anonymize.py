"""Writes anonymous captions into a regions file: a VLM's for groups of images, or our decoder's for single ones."""

import functools
import json
import re
from collections.abc import Iterator, Mapping, Sequence

from etils import epath

from flexrel_jax.api import Model
from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.formats.image_lists import readable_images
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, image_size, read_upright
from flexrel_jax.input_pipeline.sources.regions import format_line, region_entry
from flexrel_jax.input_pipeline.sources.relsim import without_quotes
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import is_remote, read_bytes, write_atomically
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import in_batches
from flexrel_jax.llm.client import LanguageModel, Messages, user_message

PROMPT = (
    "These images share one underlying logic. Write one sentence that states it, with a placeholder in curly braces, "
    "such as {Subject}, {Object} or {Place}, instead of every concrete thing. Reply with the sentence alone."
)
_IMAGES_SHOWN = 10
_PLACEHOLDER = re.compile(r"\{[^{}]*\w[^{}]*\}")


def checked_caption(reply: str) -> str:
    """The first line that has a placeholder."""
    caption = without_quotes(next((line for line in reply.splitlines() if "{" in line), "").strip("*` "))
    rest = _PLACEHOLDER.sub("", caption)
    if rest == caption:
        raise ValueError("no {Placeholder}")
    if "{" in rest or "}" in rest:
        raise ValueError("unbalanced or empty braces")
    if not re.search(r"\w\w", rest):
        raise ValueError("nothing but placeholders")
    if len(caption.split()) > vocabulary.MAX_WORDS:
        raise ValueError(f"over {vocabulary.MAX_WORDS} words")
    return caption


class CaptionFile:
    """Grows a line at a time, so that a second run carries on. Each caption names the model that wrote it."""

    def __init__(self, path: epath.Path, author: str) -> None:
        if is_remote(path):
            raise InputError(f"{path}: give a local file; objects cannot be appended to.")
        self._path, self._author = path, author
        *lines, unfinished = (read_bytes(path) if path.exists() else b"").split(b"\n")
        if unfinished.rstrip().endswith(b"}]}") or not b'{"image": '.startswith(unfinished[:10]):
            lines.append(unfinished)  # not a line of ours that a kill cut short
        try:
            entries = [json.loads(line) for line in lines if line.strip()]
            authors = {region["labelled_by"] for entry in entries for region in entry["regions"]}
            self.done = {entry["image"] for entry in entries}
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path}: exists, and is not from `flexrel anonymize`. Choose a new --output.") from error
        if others := authors - {author}:
            raise InputError(f"{path}: has captions by {min(others)}, not {author}. Choose a new --output.")
        write_atomically(path, b"".join(line + b"\n" for line in lines))

    def add(self, images: Sequence[str], caption: str) -> None:
        region = region_entry(None, caption, style="anonymous", labelled_by=self._author)
        with self._path.open("ab") as file:
            file.write(b"".join(format_line(image, image, [region]) for image in images if image not in self.done))
        self.done.update(images)


def _readable(paths: Sequence[str], skips: SkipReport) -> Iterator[str]:
    for path in paths:
        try:
            image_size(path, apply_exif=False)
            yield path
        except UnreadableImage as error:
            skips.add("unreadable image", str(error))


def caption_groups(
    llm: LanguageModel, groups: Mapping[str, Sequence[str]], prompt: str, file: CaptionFile, skips: SkipReport
) -> None:
    """The model sees up to ten images of a group, and all of them get its caption."""
    unfinished = {name: own for name, own in groups.items() if not file.done.issuperset(own)}
    readable = {name: list(_readable(own, skips)) for name, own in progress(unfinished.items(), "Checking", "groups")}
    to_do = {name: own for name, own in readable.items() if not file.done.issuperset(own)}

    def messages(images: Sequence[str]) -> Messages:
        return [user_message(prompt, map(read_upright, images[:_IMAGES_SHOWN]))]

    requests = ((name, functools.partial(messages, images)) for name, images in to_do.items())
    captions = progress(llm.ask_all(requests, checked_caption, 128, skips), "Captioning", "groups", len(to_do))
    for caption, images in zip(captions, to_do.values(), strict=True):
        if caption:
            file.add(images, caption)


def caption_images(model: Model, paths: Sequence[str], file: CaptionFile, skips: SkipReport) -> None:
    for batch in in_batches(
        readable_images([path for path in paths if path not in file.done], skips, "Captioning"), 16
    ):
        for (path, _), (written,) in zip(
            batch, model.caption([own for _, own in batch], style="anonymous"), strict=True
        ):
            try:
                file.add([path], checked_caption(written.caption))
            except ValueError as error:
                skips.add(f"unusable caption ({error})", f"{path}: {written.caption!r}")
