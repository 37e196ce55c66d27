"""What `caption` and `describe` share: going through the images named, and drawing and printing their captions."""

import sys
from collections.abc import Callable, Iterator, Sequence

from PIL import Image

from flexrel_jax.api import Caption
from flexrel_jax.input_pipeline.formats.image_lists import find_images, readable_images
from flexrel_jax.input_pipeline.formats.images import read_upright
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pictures.result_pictures import draw_captions


class EachImage:
    def __init__(self, names: Sequence[str], draw: str | None) -> None:
        self._paths, self._skips = find_images(names), SkipReport()
        self._typed = {str(as_path(name)): name for name in names}
        self._draw = as_path(draw) if draw else None
        if len(self._paths) == 1:
            read_upright(self._paths[0])  # fails before the model is loaded
        if self._draw and self._draw.suffix and not self._draw.is_dir():
            if len(self._paths) > 1 or self._draw.suffix.lower() != ".png":
                raise InputError("--draw takes a .png file for one image, or a folder.")
            if str(self._draw) in self._paths:
                raise InputError(f"--draw {draw} would overwrite the image.")

    def as_typed(self, path: str) -> str:
        return self._typed.get(path, path)

    def map(self, caption: Callable[[Image.Image], list[Caption]]) -> Iterator[tuple[str, list[Caption]]]:
        for number, (path, image) in enumerate(readable_images(self._paths, self._skips, "Captioning"), 1):
            try:
                captions = caption(image)
            except InputError as error:
                if len(self._paths) == 1 or "outside the image" not in str(error):
                    raise
                self._skips.add("image that a box is outside of", path)
                continue
            if self._draw:
                is_file = self._draw.suffix and not self._draw.is_dir()
                target = self._draw if is_file else self._draw / f"{number:04d}-{as_path(path).stem}.png"
                draw_captions(image, captions, target)
                print(f"Drew {target}", file=sys.stderr)
            yield path, captions

    def print_captions(self, path: str, captions: Sequence[Caption]) -> None:
        if len(self._paths) > 1:
            print(self.as_typed(path))
        for own in captions:
            print(f"{','.join(f'{value:.0f}' for value in own.box):20} {own.length:2}  {own.caption}")

    def finish(self) -> int:
        """The exit status: 1 if an image was skipped."""
        self._skips.log()
        return int(bool(self._skips.counts))
