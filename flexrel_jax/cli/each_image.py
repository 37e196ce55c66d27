"""What `caption` and `describe` share: going through the images named, and drawing and printing their captions."""

import sys
from collections.abc import Callable, Iterator, Sequence

from etils import epath
from PIL import Image

from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.region_inputs import BoxOutsideImage
from flexrel_jax.input_pipeline.formats.image_lists import find_images, readable_images
from flexrel_jax.input_pipeline.formats.images import read_upright
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pictures.result_pictures import draw_captions


def _names_a_file(path: epath.Path) -> bool:
    return bool(path.suffix) and not path.is_dir()


def check_drawing(file: epath.Path, images: Sequence[str]) -> None:
    """Refuses a file for `--draw` that cannot take the picture of these images."""
    if len(images) > 1 or file.suffix.lower() != ".png":
        raise InputError("--draw takes a .png file for one image, and for several a folder.")
    if str(file) in images:
        raise InputError(f"--draw {file} would overwrite the image.")


class EachImage:
    """Goes through the images of a command line. `draw` is a .png file or a folder for pictures of the results."""

    def __init__(self, names: Sequence[str], draw: str | None) -> None:
        self._paths = find_images(names)
        self._skips = SkipReport()
        self._typed = {str(as_path(name)): name for name in names}
        self._draw = as_path(draw) if draw else None
        if len(self._paths) == 1:
            read_upright(self._paths[0])  # fails before the model is loaded
        if self._draw and _names_a_file(self._draw):
            check_drawing(self._draw, self._paths)

    def as_typed(self, path: str) -> str:
        """Gives a path as the user wrote it, if they named it themselves."""
        return self._typed.get(path, path)

    def map(self, caption: Callable[[Image.Image], list[Caption]]) -> Iterator[tuple[str, list[Caption]]]:
        """Yields each image's path and captions. Among several images, one too small for a box is skipped."""
        for number, (path, image) in enumerate(readable_images(self._paths, self._skips, "Captioning"), 1):
            try:
                captions = caption(image)
            except BoxOutsideImage:
                if len(self._paths) == 1:
                    raise
                self._skips.add("image that a box, mask or point does not fit", path)
                continue
            if self._draw:
                target = self._draw
                if not _names_a_file(target):
                    target = target / f"{number:04d}-{as_path(path).stem}.png"
                draw_captions(image, captions, target)
                print(f"Drew {target}", file=sys.stderr)
            yield path, captions

    def print_captions(self, path: str, captions: Sequence[Caption]) -> None:
        if len(self._paths) > 1:
            print(self.as_typed(path))
        for caption in captions:
            box = ",".join(f"{value:.0f}" for value in caption.box)
            print(f"{box:20} {caption.length:2}  {caption.caption}")

    def finish(self) -> int:
        """Reports what was skipped, and gives the exit status: 1 if anything was."""
        self._skips.log()
        return 1 if self._skips.counts else 0
