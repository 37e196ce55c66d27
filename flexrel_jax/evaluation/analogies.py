"""relsim's analogical generation benchmark: a good analogy keeps the input's logic and changes its look."""

import collections
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath
from matplotlib.figure import Figure
from PIL import Image

from flexrel_jax.api import Model
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_upright, resize
from flexrel_jax.input_pipeline.formats.spreadsheets import write_csv
from flexrel_jax.input_pipeline.formats.tables import read_table
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import resolve_image, write_json
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.pictures.figures import new_figure, save_figure
from flexrel_jax.pretrained.dinov2 import Dino
from flexrel_jax.pretrained.siglip.image_embedder import Siglip

Measure = Callable[[list[Image.Image]], float]  # of an input and an output
Row = dict[str, Any]  # a line of the manifest, and then also its measures

_COLUMNS = {
    "input": ("input", "input_image", "source"),
    "output": ("output", "output_image", "result"),
    "instruction": ("instruction", "prompt"),
    "generator": ("generator", "model", "method"),
}
# An output is a copy of its input if it looks this much alike, or if its pixels differ this little.
_COPY_APPEARANCE = 0.98
_COPY_PIXEL_DIFFERENCE = 0.01


def _load_lpips() -> Measure:
    try:
        torch = importlib.import_module("torch")
        network = importlib.import_module("lpips").LPIPS(net="alex", verbose=False)
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(f"LPIPS needs `pip install lpips`, which downloads AlexNet's weights: {error}") from error

    def as_tensor(image: Image.Image) -> Any:
        channels_first = torch.tensor(resize(image, 256)).permute(2, 0, 1)
        return channels_first[None] / 127.5 - 1

    def distance(pair: list[Image.Image]) -> float:
        with torch.no_grad():
            return float(network(as_tensor(pair[0]), as_tensor(pair[1])))

    return distance


def measures(model: Model, siglip_name: str, dinov2_name: str, lpips: bool) -> dict[str, Measure]:
    """Loads the models that compare two images, and gives each comparison by name."""
    optional = {"lpips": _load_lpips()} if lpips else {}  # first, since it is the likeliest to be missing
    siglip = Siglip(siglip_name)
    dino = Dino(dinov2_name)

    def dino_distance(pair: list[Image.Image]) -> float:
        input_patches, output_patches = dino.tokens(pair)[:, 1:]
        return float(1 - (input_patches * output_patches).sum(axis=-1).mean())

    return {
        "relational": lambda pair: float(np.dot(*model.embed(pair))),
        "appearance": lambda pair: float(np.dot(*siglip.embed(pair))),
        "dino_distance": dino_distance,
        **optional,
    }


def read_manifest(path: epath.Path, skips: SkipReport) -> list[Row]:
    """Reads the table of generated images, giving every row all four columns as text."""
    rows = []
    for _, row in read_table(path, _COLUMNS, skips, optional=("instruction", "generator")):
        rows.append({column: str(row.get(column) or "").strip() for column in _COLUMNS})
    return rows


def run_benchmark(
    rows: list[Row], folder: epath.Path, by_name: dict[str, Measure], output: epath.Path, skips: SkipReport
) -> dict[str, Any]:
    """Writes `pairs.csv`, `results.json` and `similarity_space.png`, and returns the summary of each generator."""
    measured = _measure_pairs(rows, folder, by_name, skips)
    skips.log()
    if not measured:
        raise InputError("The manifest has no pair of readable images.")

    by_generator = collections.defaultdict(list)
    for row in measured:
        by_generator[row["generator"] or "(unnamed)"].append(row)
    summary = {generator: _summarise(pairs, list(by_name)) for generator, pairs in by_generator.items()}
    copies = [row for row in measured if row["copy"]]
    save_figure(_plot(by_generator, copies), output / "similarity_space.png")
    write_csv(output / "pairs.csv", measured)
    write_json(output / "results.json", {"generators": summary, "skipped": skips.as_dict()})
    return summary


def _measure_pairs(rows: list[Row], folder: epath.Path, by_name: dict[str, Measure], skips: SkipReport) -> list[Row]:
    """Gives the rows whose images can be read, each with its measures and whether the output is a copy."""
    measured = []
    for row in progress(rows, "Comparing", "pairs"):
        try:
            pair = [read_upright(resolve_image(row[column], folder)) for column in ("input", "output")]
        except UnreadableImage as error:
            skips.add("unreadable image", f"{error}, for {row['output']}")
            continue
        values = {name: measure(pair) for name, measure in by_name.items()}
        pixel_difference = np.abs(resize(pair[0], 32) / 255 - resize(pair[1], 32) / 255).mean()
        is_copy = values["appearance"] > _COPY_APPEARANCE or pixel_difference < _COPY_PIXEL_DIFFERENCE
        measured.append({**row, **values, "copy": bool(is_copy)})
    return measured


def _summarise(rows: list[Row], measure_names: list[str]) -> dict[str, Any]:
    summary: dict[str, Any] = {"pairs": len(rows), "copies": sum(row["copy"] for row in rows)}
    for name in measure_names:
        values = np.array([row[name] for row in rows])
        summary[name] = {"mean": values.mean(), "deviation": values.std()}
    return summary


def _plot(by_generator: dict[str, list[Row]], copies: list[Row]) -> Figure:
    figure = new_figure(6.5, 5)
    axes = figure.subplots()

    def scatter(rows: list[Row], **style: Any) -> None:
        axes.scatter([row["appearance"] for row in rows], [row["relational"] for row in rows], **style)

    for generator, rows in by_generator.items():
        scatter(rows, alpha=0.7, label=generator.lstrip("_"))  # Matplotlib hides a label that starts with "_"
    if copies:
        scatter(copies, marker="x", color="black", label="copy of the input")
    axes.set(xlabel="appearance similarity (SigLIP)", ylabel="relational similarity", title="Analogies are top left")
    axes.legend()
    return figure
