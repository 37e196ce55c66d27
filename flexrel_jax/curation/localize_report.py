"""Statistics and pictures of a folder of localized captions, summed from one receipt an output file."""

import collections
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etils import epath
from PIL import Image

from flexrel_jax.curation.phrases import MAX_PHRASE_WORDS
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_upright
from flexrel_jax.input_pipeline.formats.tables import text_lines
from flexrel_jax.input_pipeline.support.buckets import KnownFiles, map_reads
from flexrel_jax.input_pipeline.support.files import read_json, write_atomically, write_json
from flexrel_jax.input_pipeline.support.json_text import parse_json
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pictures.drawing import Marked, draw_panel, save_sheet
from flexrel_jax.pictures.figures import new_figure, save_figure

RECEIPTS = "receipts"
_FEW_RECEIPTS = 1000
_SHEET_IMAGES = 12
_SHEET_BOXES = 4
_SHEET_CAPTIONS_PER_BOX = 2


def _by_box(regions: Sequence[dict[str, Any]]) -> dict[tuple[float, ...], list[str]]:
    """Groups an image's captions by their box. The best box comes first, and so does each box's best caption."""
    captions = collections.defaultdict(list)
    for region in sorted(regions, key=lambda region: -region["score"]):
        captions[tuple(region["box"])].append(region["caption"])
    return captions


def _equal_pairs(keys: Iterable[object]) -> int:
    """Counts the pairs of keys that are equal."""
    return sum(math.comb(count, 2) for count in collections.Counter(keys).values())


class Counts(collections.Counter[str]):
    """The sums behind the report, which add up over files and hosts."""

    def add(self, regions: Sequence[dict[str, Any]]) -> None:
        """Counts one image's regions.

        Two captions share a prefix when their first word is the same; with the length token, their length too.
        """
        self["images"] += 1
        self["captions"] += len(regions)
        for captions in _by_box(regions).values():
            first_words = [caption.split()[0] for caption in captions]
            lengths = [len(caption.split()) for caption in captions]
            self.update(f"length_{length}" for length in lengths)
            self["boxes"] += 1
            self["pairs"] += math.comb(len(captions), 2)
            self["same_start"] += _equal_pairs(first_words)
            self["same_start_and_length"] += _equal_pairs(zip(first_words, lengths, strict=True))

    def as_dict(self) -> dict[str, int]:
        return {"images": 0, **self}

    def ratio(self, part: str, whole: str) -> float:
        return round(self[part] / max(self[whole], 1), 4)


def finish_shard(output: epath.Path, shard: int, shards: int) -> bool:
    """Notes that a host is done, and says whether it should write the report.

    That takes reading every receipt, so of a large dataset's hosts only the last to finish does it.
    """
    marks = [output / RECEIPTS / f"finished-{number}-of-{shards}" for number in range(shards)]
    write_atomically(marks[shard], b"")
    files = KnownFiles()
    if not all(mark in files for mark in marks):
        return len(_receipts(output)) <= _FEW_RECEIPTS
    for mark in marks:
        mark.unlink(missing_ok=True)
    return True


def write_report(output: epath.Path) -> dict[str, Any]:
    """Writes report.json and two pictures, for every finished file in the folder, whichever host wrote it."""
    total, skips = _sum_receipts(output)
    report: dict[str, Any] = {
        "images": total["images"],
        "boxes": total["boxes"],
        "captions": total["captions"],
        "boxes_per_image": total.ratio("boxes", "images"),
        "captions_per_box": total.ratio("captions", "boxes"),
        "lengths": {length: total[f"length_{length}"] for length in range(1, MAX_PHRASE_WORDS + 1)},
        "shared_prefix": total.ratio("same_start", "pairs"),
        "shared_prefix_with_length_token": total.ratio("same_start_and_length", "pairs"),
        "skipped": skips.as_dict(),
    }
    write_json(output / "report.json", report)
    panels = list(itertools.islice(_panels(output), _SHEET_IMAGES))
    if panels:
        save_sheet(panels, output / "contact_sheet.png", columns=4)
        _plot_lengths(report["lengths"], output / "lengths.png")
    return report


def _receipts(output: epath.Path) -> list[epath.Path]:
    return sorted((output / RECEIPTS).glob("regions-*.json"))


def _sum_receipts(output: epath.Path) -> tuple[Counts, SkipReport]:
    total = Counts()
    skips = SkipReport()
    paths = _receipts(output)
    for receipt in progress(map_reads(read_json, paths, output), "Summing up", "files", len(paths)):
        skips.merge(receipt.pop("skipped"))
        total.update({name: count for name, count in receipt.items() if name != "input"})
    return total, skips


def _plot_lengths(captions_by_length: dict[int, int], path: epath.Path) -> None:
    figure = new_figure(5, 3)
    axes = figure.subplots()
    axes.bar(list(captions_by_length), list(captions_by_length.values()))
    axes.set(xlabel="words", ylabel="captions")
    save_figure(figure, path)


def _entries(output: epath.Path) -> Iterator[dict[str, Any]]:
    for path in sorted(output.glob("regions-*.jsonl")):
        for number, line in enumerate(text_lines(path), 1):
            if line.strip():
                yield parse_json(line, f"{path}, line {number}", allow_halves=True)


def _panels(output: epath.Path) -> Iterator[Image.Image]:
    """Draws each image that can still be read, with its best boxes."""
    for entry in _entries(output):
        try:
            image = read_upright(entry["image"])
        except UnreadableImage:
            continue
        regions = []
        for box, captions in itertools.islice(_by_box(entry["regions"]).items(), _SHEET_BOXES):
            regions.append(Marked(box_ops.normalise(box, *image.size)[0], captions[:_SHEET_CAPTIONS_PER_BOX]))
        yield draw_panel(image, regions)
