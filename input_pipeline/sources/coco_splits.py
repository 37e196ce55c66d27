"""Karpathy's split of COCO, and the images that COCO evaluations test on."""

import dataclasses
import re

from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.sources.coco_file import read_coco_file
from flexrel_jax.input_pipeline.support.buckets import KnownFiles
from flexrel_jax.input_pipeline.support.errors import InputError, how_to_download, unknown_name
from flexrel_jax.input_pipeline.support.files import first_existing, read_json_as

_KARPATHY_FILE = "dataset_coco.json"
_URL = "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip"
_PARTS = {"karpathy_train": ("train", "restval"), "karpathy_val": ("val",), "karpathy_test": ("test",)}


class _Sentence(TypedDict):
    raw: str


@dataclasses.dataclass(frozen=True)
class KarpathyImage:
    filename: str  # COCO_val2014_000000391895.jpg
    split: str
    sentences: list[_Sentence]

    @property
    def image_id(self) -> str:
        """The COCO id, which is the last number in the file's name."""
        numbers = re.findall(r"\d+", self.filename)
        digits = numbers[-1] if numbers else ""
        return digits.lstrip("0") or "0"

    def name_in(self, folder: epath.Path, files: KnownFiles) -> str:
        """Finds the image below a 2014 or a 2017 download. A missing one gets its 2014 name."""
        subfolder_2014 = "val2014" if "val2014" in self.filename else "train2014"
        name_2014 = f"{subfolder_2014}/{self.filename}"
        file_2017 = f"{self.image_id:0>12}.jpg"
        for name in (name_2014, f"train2017/{file_2017}", f"val2017/{file_2017}", self.filename):
            if folder / name in files:
                return name
        return name_2014


class _KarpathyFile(TypedDict):
    images: list[KarpathyImage]


def _karpathy_file(root: epath.Path) -> epath.Path | None:
    return first_existing([root / "annotations" / _KARPATHY_FILE, root / _KARPATHY_FILE])


def karpathy_images(root: epath.Path, split: str) -> list[KarpathyImage]:
    """Reads the images of `karpathy_train`, `karpathy_val` or `karpathy_test` from a COCO folder."""
    if split not in _PARTS:
        raise unknown_name("split", split, _PARTS)
    path = _karpathy_file(root)
    if path is None:
        raise InputError(
            f"{root / 'annotations'}: has no {_KARPATHY_FILE}, which holds Karpathy's split. It is in {_URL}"
        )
    images = read_json_as(path, _KarpathyFile, "Karpathy's layout")["images"]
    return [image for image in images if image.split in _PARTS[split]]


def coco_test_ids(root: epath.Path) -> set[str]:
    """Finds the ids of `val2017` and of Karpathy's test images, as far as the folder lists them."""
    ids: set[str] = set()
    for kind in ("instances", "captions"):
        path = root / "annotations" / f"{kind}_val2017.json"
        if path.exists():
            ids |= {image["id"] for image in read_coco_file(path, required=()).images}
    if _karpathy_file(root):
        ids |= {image.image_id for image in karpathy_images(root, "karpathy_test")}
    if not ids:
        raise InputError(
            f"{root / 'annotations'}: lists no test images: it has no *_val2017.json or {_KARPATHY_FILE}. "
            f"{how_to_download('coco', root, 'annotations')}"
        )
    return ids
