"""Statistics and pictures of a folder of localized captions, summed from one receipt an output file."""

import collections
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etils import epath
from PIL import Image

from flexrel_jax.curation.phrases import MAX_PHRASE_WORDS
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_upright
from flexrel_jax.input_pipeline.formats.tables import text_lines
from flexrel_jax.input_pipeline.support.files import read_json, write_json
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_sheet
from flexrel_jax.pictures.figures import new_figure, save_figure

RECEIPTS = "receipts"
_SHEET_IMAGES, _SHEET_BOXES = 12, 4


def _by_box(regions: Sequence[dict[str, Any]]) -> dict[tuple[float, ...], list[str]]:
    """Each box's captions, best first."""
    captions = collections.defaultdict(list)
    for region in sorted(regions, key=lambda region: -region["score"]):
        captions[tuple(region["box"])].append(region["caption"])
    return captions


def _equal_pairs(keys: Iterable[object]) -> int:
    return sum(math.comb(count, 2) for count in collections.Counter(keys).values())


class Counts(collections.Counter[str]):
    def add(self, regions: Sequence[dict[str, Any]]) -> None:
        """Two captions share a prefix when their first word is the same; with the length token, their length too."""
        self.update(images=1, captions=len(regions))
        for captions in _by_box(regions).values():
            words = [caption.split() for caption in captions]
            self.update(f"length_{len(own)}" for own in words)
            self.update(boxes=1, pairs=math.comb(len(words), 2), same_start=_equal_pairs(own[0] for own in words))
            self.update(same_start_and_length=_equal_pairs((own[0], len(own)) for own in words))

    def as_dict(self) -> dict[str, int]:
        return {"images": 0, **self}


def write_report(output: epath.Path) -> dict[str, Any]:
    """Covers every finished file in the folder, whichever host wrote it."""
    total, skips = Counts(), SkipReport()
    for path in sorted((output / RECEIPTS).glob("regions-*.json")):
        receipt = read_json(path)
        skips.merge(receipt.pop("skipped"))
        total.update({name: count for name, count in receipt.items() if name != "input"})

    def ratio(part: str, whole: str) -> float:
        return round(total[part] / max(total[whole], 1), 4)

    report: dict[str, Any] = {
        **{name: total[name] for name in ("images", "boxes", "captions")},
        "boxes_per_image": ratio("boxes", "images"),
        "captions_per_box": ratio("captions", "boxes"),
        "lengths": {length: total[f"length_{length}"] for length in range(1, MAX_PHRASE_WORDS + 1)},
        "shared_prefix": ratio("same_start", "pairs"),
        "shared_prefix_with_length_token": ratio("same_start_and_length", "pairs"),
        "skipped": skips.as_dict(),
    }
    write_json(output / "report.json", report)
    if panels := list(itertools.islice(_panels(output), _SHEET_IMAGES)):
        save_sheet(panels, output / "contact_sheet.png", columns=4)
        axes = (figure := new_figure(5, 3)).subplots()
        axes.bar(list(report["lengths"]), list(report["lengths"].values()))
        axes.set(xlabel="words", ylabel="captions")
        save_figure(figure, output / "lengths.png")
    return report


def _panels(output: epath.Path) -> Iterator[Image.Image]:
    lines = (line for path in sorted(output.glob("regions-*.jsonl")) for line in text_lines(path) if line.strip())
    for entry in map(json.loads, lines):
        try:
            image = read_upright(entry["image"])
        except UnreadableImage:
            continue
        best = itertools.islice(_by_box(entry["regions"]).items(), _SHEET_BOXES)
        yield draw_panel(image, [Marked(box_ops.normalise(box, *image.size)[0], texts[:2]) for box, texts in best])
