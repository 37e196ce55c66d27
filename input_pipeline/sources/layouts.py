"""Tells a dataset's kind from its layout, where that is unmistakable."""

from etils import epath

from flexrel_jax.input_pipeline.formats import tables
from flexrel_jax.input_pipeline.sources.box_tables import METADATA_FILES
from flexrel_jax.input_pipeline.sources.coco import ROBOFLOW_FILE, UNSPLIT_EXPORTS
from flexrel_jax.input_pipeline.sources.yolo import SETTINGS_FILES
from flexrel_jax.input_pipeline.support.errors import InputError

_START_BYTES = 2**16
# Patterns, any of which marks a folder as being of the kind.
_MARKS = {
    "coco": (
        *("annotations/instances_*.json", "annotations/captions_*.json", "annotations/regions_*.json"),
        *(*UNSPLIT_EXPORTS, f"*/{ROBOFLOW_FILE}", "lvis_v1_*.json"),
    ),
    "flickr": ("Sentences",),
    "imagefolder": tuple(folder + name for folder in ("", "train/", "test/") for name in METADATA_FILES),
    "tfds": ("flexrel.json", "dataset_info.json"),
    "vg": ("region_descriptions.json",),
    "yolo": (*SETTINGS_FILES, "obj.names", "labels"),
}


def kind_of(path: epath.Path) -> str:
    """Names the reader for a file or a folder, or raises InputError if there is none or more than one."""
    if not path.exists():
        raise InputError(f"{path}: does not exist.")
    kinds = _kinds_of_folder(path) if path.is_dir() else _kinds_of_file(path)
    if not kinds:
        raise InputError(f"{path}: is in no layout that FlexRel knows at sight. State its kind (--kind).")
    if len(kinds) > 1:
        raise InputError(f"{path}: could be {' or '.join(kinds)}. State its kind (--kind).")
    return kinds[0]


def _kinds_of_folder(folder: epath.Path) -> list[str]:
    if any(folder.glob("regions*.jsonl")):  # `localize` may have written them beside another dataset
        return ["regions"]
    return [kind for kind, patterns in _MARKS.items() if any(any(folder.glob(pattern)) for pattern in patterns)]


def _kinds_of_file(path: epath.Path) -> list[str]:
    suffix = path.suffix.lower()
    if _starts_as_a_regions_file(path):
        return ["regions"]
    if suffix in tables.SUFFIXES:
        return ["table"]
    return {".json": ["coco"], ".yaml": ["yolo"], ".yml": ["yolo"]}.get(suffix, [])


def _starts_as_a_regions_file(path: epath.Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    first_line, _, _ = start.lstrip(b"\xef\xbb\xbf \r\n").partition(b"\n")
    return first_line.startswith(b"{") and b'"regions"' in first_line and b'"annotations"' not in first_line
