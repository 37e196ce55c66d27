"""Writes an evaluation's results: plain scores, their details, each task's own files, and one HTML page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from flexrel_jax.evaluation.tasks.base import Example, Scores, Task
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.files import write_atomically, write_json
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pictures.drawing import COLOURS, draw_boxes
from flexrel_jax.pictures.figures import save_figure
from flexrel_jax.pictures.pages import data_url, render
from flexrel_jax.storage.saved_models import SavedModel

FORMAT_VERSION = 1
_EXAMPLES, _REGIONS_SHOWN = 3, 6


class Scored(NamedTuple):
    name: str
    task: Task
    images: int
    scores: Scores

    @property
    def values(self) -> dict[str, float]:
        return {metric: estimate.value for metric, estimate in self.scores.estimates.items()}


def write_results(
    scored: Sequence[Scored], saved: SavedModel, source: Source, skips: SkipReport, output: epath.Path
) -> dict[str, Any]:
    """Returns the content of `details.json`."""
    tasks = {
        entry.name: {
            "protocol": entry.task.protocol,
            "images": entry.images,
            "scores": {metric: estimate._asdict() for metric, estimate in entry.scores.estimates.items()},
            "table": entry.scores.table,
            "published": entry.task.published,
        }
        for entry in scored
    }
    details = {
        "format_version": FORMAT_VERSION,
        "model": {"step": saved.step, "fingerprint": saved.fingerprint},
        "data": source.name,
        "split": scored[0].task.config.data.eval.split,
        # Most of these class names were training targets, so naming them is not the paper's zero-shot task.
        "supervised": 2 * len(set(source.class_names) & set(saved.facts.labels)) > len(source.class_names),
        "tasks": tasks,
        "skipped": skips.as_dict(),
    }
    for entry in scored:
        for name, content in entry.scores.files.items():
            if isinstance(content, str):
                write_atomically(output / name, content.encode(errors="replace"))
            else:
                write_json(output / name, content, indent=None)
        for name, figure in entry.scores.figures.items():
            save_figure(figure, output / name)
    pictures = {entry.name: _pictures(entry.scores, source) for entry in scored}
    page = render(epath.Path(__file__).with_suffix(".html"), **details, pictures=pictures, colours=COLOURS)
    write_atomically(output / "report.html", page.encode(errors="replace"))
    write_json(output / "details.json", details)
    write_json(output / "results.json", {entry.name: entry.values for entry in scored})
    return details


def _pictures(scores: Scores, source: Source) -> dict[str, Any]:
    def card(example: Example) -> dict[str, Any]:
        regions, record = example.regions[:_REGIONS_SHOWN], source[example.position]
        shown = [(record, regions)] if example.beside is None else [(record, ()), (source[example.beside], ())]
        try:
            images = [data_url(draw_boxes(open_image(own), marked, 340, 280)) for own, marked in shown]
        except UnreadableImage:  # a video
            images = []
        return {"id": record.image_id, "images": images, "regions": regions, "lines": example.lines}

    ranked = sorted(scores.examples, key=lambda example: -example.quality)
    count = min(_EXAMPLES, (len(ranked) + 1) // 2)
    groups = {"Best": ranked[:count], "Worst": ranked[count:][::-1][:count]}
    return {
        "figures": {name: data_url(figure) for name, figure in scores.figures.items()},
        "examples": {title: [card(example) for example in own] for title, own in groups.items() if own},
    }
