"""What each dataset consists of, and where it is published. It imports little, so that `--help` stays quick."""

from typing import NamedTuple

_COCO = "http://images.cocodataset.org"
_VG_IMAGES = "https://cs.stanford.edu/people/rak248/VG_100K_2"
_VG_LABELS = "https://homes.cs.washington.edu/~ranjay/visualgenome/data/dataset"
_DENSECAP = "https://raw.githubusercontent.com/jcjohnson/densecap/master/info"


class Part(NamedTuple):
    """One published file: a zip archive, or JSON."""

    url: str
    gives: str  # a file or folder that is in the dataset's folder once the part is
    size: int = 0  # in bytes; rough unless there is a checksum, and 0 if it is not known
    sha256: str = ""
    by_default: bool = True

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


class Dataset(NamedTuple):
    title: str
    terms: str
    parts: dict[str, Part]


# The sizes and checksums are those that TensorFlow Datasets lists.
_COCO_PARTS = {
    "annotations": Part(
        f"{_COCO}/annotations/annotations_trainval2017.zip",
        "annotations/instances_val2017.json",
        252_907_541,
        "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
    ),
    "val2017": Part(
        f"{_COCO}/zips/val2017.zip",
        "val2017",
        815_585_330,
        "4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
    ),
    "train2017": Part(
        f"{_COCO}/zips/train2017.zip",
        "train2017",
        19_336_861_798,
        "69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929",
    ),
    "annotations2014": Part(
        f"{_COCO}/annotations/annotations_trainval2014.zip",
        "annotations/instances_val2014.json",
        252_872_794,
        "031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
        by_default=False,
    ),
    "val2014": Part(
        f"{_COCO}/zips/val2014.zip",
        "val2014",
        6_645_013_297,
        "fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
        by_default=False,
    ),
    "train2014": Part(
        f"{_COCO}/zips/train2014.zip",
        "train2014",
        13_510_573_713,
        "ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
        by_default=False,
    ),
}

_VG_PARTS = {
    "splits": Part(f"{_DENSECAP}/densecap_splits.json", "densecap_splits.json"),
    "image_data": Part(f"{_VG_LABELS}/image_data.json.zip", "image_data.json"),
    "regions": Part(f"{_VG_LABELS}/region_descriptions.json.zip", "region_descriptions.json"),
    "objects": Part(f"{_VG_LABELS}/objects.json.zip", "objects.json"),
    "attributes": Part(f"{_VG_LABELS}/attributes.json.zip", "attributes.json"),
    "relationships": Part(f"{_VG_LABELS}/relationships.json.zip", "relationships.json"),
    "images": Part(f"{_VG_IMAGES}/images.zip", "VG_100K", 9 * 10**9),
    "images2": Part(f"{_VG_IMAGES}/images2.zip", "VG_100K_2", 5 * 10**9),
}

DATASETS = {
    "coco": Dataset(
        "COCO (Lin et al. 2014)",
        "The annotations are under CC BY 4.0. Each image keeps its own licence, under Flickr's terms of use: "
        "see https://cocodataset.org/#termsofuse",
        _COCO_PARTS,
    ),
    "vg": Dataset(
        "Visual Genome (Krishna et al. 2017), with DenseCap's split (Johnson et al. 2016)",
        "Visual Genome is under CC BY 4.0. Its images come from Flickr, and each keeps its own licence.",
        _VG_PARTS,
    ),
}
