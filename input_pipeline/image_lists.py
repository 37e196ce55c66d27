"""The images that a user names: files, folders, or a text file of paths."""

from collections.abc import Iterable, Iterator, Sequence

from PIL import Image

from input_pipeline import tars
from input_pipeline.errors import InputError
from input_pipeline.files import as_path, resolve_image
from input_pipeline.images import UnreadableImage, list_images, read_upright
from input_pipeline.progress import progress
from input_pipeline.skips import SkipReport
from input_pipeline.streams import map_ahead
from input_pipeline.tables import word_list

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
