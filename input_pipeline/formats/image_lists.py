"""The images that a user names: files, folders, or a text file of paths."""

from collections.abc import Iterable, Iterator, Sequence

from PIL import Image

from flexrel_jax.input_pipeline.formats import tars
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, list_images, read_upright
from flexrel_jax.input_pipeline.formats.tables import word_list
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, resolve_image
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import map_ahead

_DECODED_AHEAD = 8


def find_images(names: Iterable[str]) -> list[str]:
    """Lists the images that the names stand for, each once, as absolute paths."""
    found: list[str] = []
    for name in names:
        images = _images_named_by(name)
        if not images:
            raise InputError(f"{name}: holds no images.")
        found += images
    return list(dict.fromkeys(found))


def _images_named_by(name: str) -> list[str]:
    path = as_path(name)
    if path.is_dir():
        return [str(image) for image in list_images(path)]
    if not (path.exists() or tars.is_member(name)):
        raise InputError(f"{name}: does not exist.")
    if path.suffix.lower() == ".txt":
        listed = [resolve_image(line.strip('"'), path.parent) for line in word_list(path)]
        return [str(as_path(image)) for image in listed]
    return [str(path)]


def readable_images(paths: Sequence[str], skips: SkipReport, doing: str) -> Iterator[tuple[str, Image.Image]]:
    """Yields each path with its image, decoding ahead. An unreadable image is counted and left out.

    `doing` labels the progress bar.
    """

    def read(path: str) -> Image.Image | UnreadableImage:
        try:
            return read_upright(path)
        except UnreadableImage as error:
            return error

    results = progress(map_ahead(read, paths, _DECODED_AHEAD), doing, "images", len(paths), delay=10)
    for result, path in zip(results, paths, strict=True):
        if isinstance(result, UnreadableImage):
            skips.add("unreadable image", str(result))
        else:
            yield path, result
