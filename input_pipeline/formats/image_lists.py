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
    """Absolute paths, each once."""
    found: list[str] = []
    for name in names:
        path = as_path(name)
        if path.is_dir():
            own = [str(image) for image in list_images(path)]
        elif not (path.exists() or tars.is_member(name)):
            raise InputError(f"{name}: does not exist.")
        elif path.suffix.lower() == ".txt":
            own = [str(as_path(resolve_image(line.strip('"'), path.parent))) for line in word_list(path)]
        else:
            own = [str(path)]
        if not own:
            raise InputError(f"{name}: holds no images.")
        found += own
    return list(dict.fromkeys(found))


def readable_images(paths: Sequence[str], skips: SkipReport, doing: str) -> Iterator[tuple[str, Image.Image]]:
    """Decodes ahead and shows progress. An unreadable image is counted and left out."""

    def read(path: str) -> Image.Image | UnreadableImage:
        try:
            return read_upright(path)
        except UnreadableImage as error:
            return error

    images = progress(map_ahead(read, paths, _DECODED_AHEAD), doing, "images", len(paths), delay=10)
    for image, path in zip(images, paths, strict=True):
        if isinstance(image, UnreadableImage):
            skips.add("unreadable image", str(image))
        else:
            yield path, image
