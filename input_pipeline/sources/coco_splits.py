"""Karpathy's split of COCO, and the images that COCO evaluations test on."""

import dataclasses
import re

from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.sources.coco_file import read_coco_file
from flexrel_jax.input_pipeline.support.errors import InputError, unknown_name
from flexrel_jax.input_pipeline.support.files import read_json_as

_KARPATHY_FILE = "dataset_coco.json"
_PARTS = {"karpathy_train": ("train", "restval"), "karpathy_val": ("val",), "karpathy_test": ("test",)}


class _Sentence(TypedDict):
    raw: str


@dataclasses.dataclass(frozen=True)
class KarpathyImage:
    filename: str  # COCO_val2014_000000391895.jpg
    split: str
    sentences: list[_Sentence]

    @property
    def image_id(self) -> int:
        return int(["0", *re.findall(r"\d+", self.filename)][-1])

    @property
    def names(self) -> list[str]:
        """Where the 2014 and the 2017 downloads keep it."""
        folder = "val2014" if "val2014" in self.filename else "train2014"
        return [
            f"{folder}/{self.filename}",
            *(f"{s}2017/{self.image_id:012d}.jpg" for s in ("train", "val")),
            self.filename,
        ]


class _KarpathyFile(TypedDict):
    images: list[KarpathyImage]


def _karpathy_file(root: epath.Path) -> epath.Path | None:
    return next(
        (path for path in (root / "annotations" / _KARPATHY_FILE, root / _KARPATHY_FILE) if path.exists()), None
    )


def karpathy_images(root: epath.Path, split: str) -> list[KarpathyImage]:
    if split not in _PARTS:
        raise unknown_name("split", split, _PARTS)
    if not (path := _karpathy_file(root)):
        raise InputError(f"{root / 'annotations'}: has no {_KARPATHY_FILE}, which holds Karpathy's split.")
    images = read_json_as(path, _KarpathyFile, "Karpathy's layout")["images"]
    return [image for image in images if image.split in _PARTS[split]]


def coco_test_ids(root: epath.Path) -> set[int | str]:
    """`val2017` and Karpathy's test images, as far as the folder lists them."""
    ids: set[int | str] = set()
    for path in (root / "annotations" / f"{kind}_val2017.json" for kind in ("instances", "captions")):
        if path.exists():
            ids |= {image["id"] for image in read_coco_file(path, ()).images}
    if _karpathy_file(root):
        ids |= {image.image_id for image in karpathy_images(root, "karpathy_test")}
    if not ids:
        raise InputError(f"{root / 'annotations'}: lists no test images: it has no *_val2017.json or {_KARPATHY_FILE}.")
    return ids
