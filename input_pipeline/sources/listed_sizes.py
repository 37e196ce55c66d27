"""Compares the size that an annotation file lists for an image with the image itself."""

from collections.abc import Iterable

from flexrel_jax.input_pipeline.box_formats import Size
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_sizes
from flexrel_jax.input_pipeline.frame_check import WrongFrame
from flexrel_jax.input_pipeline.support.errors import INSPECT
from flexrel_jax.input_pipeline.support.skips import SkipReport

_SHAPE_TOLERANCE = 0.02
_WRONG_SIZE = "image that cannot have its listed size"


def boxes_are_upright(image: str | bytes, listed: Size, name: str, skips: SkipReport) -> bool | None:
    """Tells whether the listed size is that of the image as a viewer turns it, and not as it is stored.

    The image may have been scaled since. If it has another shape, it is counted in `skips` and the answer is None.
    """
    try:
        sizes = read_sizes(image)
    except UnreadableImage:  # counted, with its cause, by whoever loads the pixels
        return False
    if _has_same_shape(listed, sizes.stored):
        if sizes.is_turned:
            skips.warn("image with an EXIF rotation, whose boxes are taken to be on the unrotated pixels", name)
        return False
    if _has_same_shape(listed, sizes.upright):
        return True
    skips.add(_WRONG_SIZE, "{}, listed as {:g} x {:g}, which is {} x {}".format(name, *listed, *sizes.stored))
    return None


def check_listed_sizes(dataset: str, sample: Iterable[tuple[str | bytes, Size, str]], skips: SkipReport) -> None:
    """Refuses a dataset most of whose images would be skipped. The sample has each one's file, listed size and name."""
    verdicts = [boxes_are_upright(*listed, skips) for listed in sample]
    wrong = verdicts.count(None)
    if 2 * wrong > len(verdicts):
        example = skips.as_dict()[_WRONG_SIZE]["examples"][0]
        raise WrongFrame(
            f"{dataset}: {wrong} of {len(verdicts)} sampled images cannot have their listed size, such as {example}.\n"
            f"{INSPECT} If the images were only stretched since, set check_boxes=False (--no-check-boxes)."
        )


def _has_same_shape(listed: Size, actual: Size) -> bool:
    """Allows for the pixel that scaling rounds away."""
    scale = max(actual) / max(listed)
    pairs = zip(listed, actual, strict=True)
    return all(abs(scale * side - real) <= _SHAPE_TOLERANCE * real + max(1, scale) for side, real in pairs)
