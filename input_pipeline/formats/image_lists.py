"""The images that a user names: files, folders, or a text file of paths."""

from collections.abc import Iterable, Iterator, Sequence

from etils import epath
from PIL import Image

from flexrel_jax.input_pipeline.formats import tars
from flexrel_jax.input_pipeline.formats.images import IMAGE_SUFFIXES, UnreadableImage, list_images, read_upright
from flexrel_jax.input_pipeline.formats.tables import text_lines
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, is_address, is_file, resolve_image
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
        return list(_listed_images(path))
    return [str(path)]


def _listed_images(path: epath.Path) -> Iterator[str]:
    """Reads a text file with one image on each line."""
    for line in text_lines(path):
        entry = line.strip()
        image = resolve_image(entry.strip('"'), path.parent)
        if entry and not _is_comment(entry, image):
            yield image if is_address(image) else str(as_path(image))  # an address is counted as unreadable


def _is_comment(entry: str, image: str) -> bool:
    """Tells a comment from a file whose name starts with #. A missing `#1.jpg` is a file, so that it is reported."""
    if not entry.startswith("#"):
        return False
    looks_like_a_file = entry.lower().endswith(IMAGE_SUFFIXES) and not entry.startswith("# ")
    return not (looks_like_a_file or is_file(image))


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
