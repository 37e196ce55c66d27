"""Writes an evaluation's results: plain scores, their details, each task's own files, and one HTML page."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import EvaluationTask, Example, Scores
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, open_image
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import Source
from flexrel_jax.input_pipeline.support.files import write_atomically, write_json
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pictures.drawing import COLOURS, Marked, draw_boxes
from flexrel_jax.pictures.figures import save_figure
from flexrel_jax.pictures.pages import data_url, render

FORMAT_VERSION = 1
_EXAMPLES = 3  # of the best, and of the worst
_REGIONS_SHOWN = 6
_PICTURE_WIDTH = 340
_PICTURE_HEIGHT = 280


class Scored(NamedTuple):
    """One task's outcome."""

    name: str
    task: EvaluationTask
    images: int
    scores: Scores

    @property
    def values(self) -> dict[str, float]:
        return {metric: estimate.value for metric, estimate in self.scores.estimates.items()}


def write_results(
    scored: Sequence[Scored], subject: Subject, source: Source, skips: SkipReport, output: epath.Path
) -> dict[str, Any]:
    """Writes every result file of an evaluation, and returns the content of `details.json`."""
    details = {
        "format_version": FORMAT_VERSION,
        "model": {"step": subject.saved.step, "fingerprint": subject.saved.fingerprint},
        "data": source.name,
        "split": subject.config.data.eval.split,
        "supervised": _is_supervised(subject, source),
        "tasks": {entry.name: _task_details(entry) for entry in scored},
        "skipped": skips.as_dict(),
    }
    for entry in scored:
        _write_task_files(entry.scores, output)
    pictures = {entry.name: _pictures(entry.scores, source) for entry in scored}
    page = render(epath.Path(__file__).with_suffix(".html"), **details, pictures=pictures, colours=COLOURS)
    write_atomically(output / "report.html", page.encode(errors="replace"))
    write_json(output / "details.json", details)
    write_json(output / "results.json", {entry.name: entry.values for entry in scored})
    return details


def _is_supervised(subject: Subject, source: Source) -> bool:
    """Says whether most class names were training targets, so that naming them is not the paper's zero-shot task."""
    trained_on = set(source.class_names) & set(subject.saved.facts.labels)
    return 2 * len(trained_on) > len(source.class_names)


def _task_details(entry: Scored) -> dict[str, Any]:
    return {
        "protocol": entry.task.protocol,
        "images": entry.images,
        "scores": {metric: estimate._asdict() for metric, estimate in entry.scores.estimates.items()},
        "table": entry.scores.table,
        "published": entry.task.published,
    }


def _write_task_files(scores: Scores, output: epath.Path) -> None:
    for name, content in scores.files.items():
        if isinstance(content, str):
            write_atomically(output / name, content.encode(errors="replace"))
        else:
            write_json(output / name, content, indent=None)
    for name, figure in scores.figures.items():
        save_figure(figure, output / name)


def _pictures(scores: Scores, source: Source) -> dict[str, Any]:
    """Gives what the page shows of a task: its figures, and its best and worst examples."""
    ranked = sorted(scores.examples, key=lambda example: -example.quality)
    count = min(_EXAMPLES, (len(ranked) + 1) // 2)
    best = ranked[:count]
    worst = list(reversed(ranked[count:]))[:count]
    cards = {}
    for title, examples in (("Best", best), ("Worst", worst)):
        if examples:
            cards[title] = [_card(example, source) for example in examples]
    return {"figures": {name: data_url(figure) for name, figure in scores.figures.items()}, "examples": cards}


def _card(example: Example, source: Source) -> dict[str, Any]:
    record = source[example.position]
    regions = example.regions[:_REGIONS_SHOWN]
    try:
        if example.beside is None:
            images = [_picture(record, regions)]
        else:
            images = [_picture(record), _picture(source[example.beside])]
    except UnreadableImage:  # a video
        images = []
    return {"id": record.image_id, "images": images, "regions": regions, "lines": example.lines}


def _picture(record: Record, regions: Sequence[Marked] = ()) -> str:
    return data_url(draw_boxes(open_image(record), regions, _PICTURE_WIDTH, _PICTURE_HEIGHT))
