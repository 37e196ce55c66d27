"""relsim's analogical generation benchmark: a good analogy keeps the input's logic and changes its look."""

import collections
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from etils import epath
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

_COLUMNS = {
    "input": ("input", "input_image", "source"),
    "output": ("output", "output_image", "result"),
    "instruction": ("instruction", "prompt"),
    "generator": ("generator", "model", "method"),
}
_COPY_APPEARANCE, _COPY_PIXEL_DIFFERENCE = 0.98, 0.01


def _lpips() -> Measure:
    try:
        torch, lpips = map(importlib.import_module, ("torch", "lpips"))
        network = lpips.LPIPS(net="alex", verbose=False)
    except (ImportError, OSError, RuntimeError) as error:
        raise InputError(f"LPIPS needs `pip install lpips`, which downloads AlexNet's weights: {error}") from error

    def distance(pair: list[Image.Image]) -> float:
        with torch.no_grad():
            return float(network(*(torch.tensor(resize(own, 256)).permute(2, 0, 1)[None] / 127.5 - 1 for own in pair)))

    return distance


def measures(model: Model, siglip_name: str, dinov2_name: str, lpips: bool) -> dict[str, Measure]:
    optional = {"lpips": _lpips()} if lpips else {}
    siglip, dino = Siglip(siglip_name), Dino(dinov2_name)
    return {
        "relational": lambda pair: float(np.dot(*model.embed(pair))),
        "appearance": lambda pair: float(np.dot(*siglip.embed(pair))),
        "dino_distance": lambda pair: float(1 - np.prod(dino.tokens(pair)[:, 1:], axis=0).sum(axis=-1).mean()),
        **optional,
    }


def read_manifest(path: epath.Path, skips: SkipReport) -> list[dict[str, Any]]:
    rows = [row for _, row in read_table(path, _COLUMNS, skips, optional=("instruction", "generator"))]
    return [{key: str(row.get(key) or "").strip() for key in _COLUMNS} for row in rows]


def run_benchmark(
    rows: list[dict[str, Any]], folder: epath.Path, by_name: dict[str, Measure], output: epath.Path, skips: SkipReport
) -> dict[str, Any]:
    """Writes `pairs.csv`, `results.json` and `similarity_space.png`, and returns the summary of each generator."""
    by_generator = collections.defaultdict(list)
    for row in progress(rows, "Comparing", "pairs"):
        try:
            pair = [read_upright(resolve_image(row[key], folder)) for key in ("input", "output")]
        except UnreadableImage as error:
            skips.add("unreadable image", f"{error}, for {row['output']}")
            continue
        row |= {name: measure(pair) for name, measure in by_name.items()}
        difference = np.abs(np.subtract(*(resize(image, 32) / 255 for image in pair))).mean()
        row["copy"] = bool(row["appearance"] > _COPY_APPEARANCE or difference < _COPY_PIXEL_DIFFERENCE)
        by_generator[row["generator"] or "(unnamed)"].append(row)
    skips.log()
    if not by_generator:
        raise InputError("The manifest has no pair of readable images.")

    summary: dict[str, Any] = {}
    axes = (figure := new_figure(6.5, 5)).subplots()
    for generator, own in by_generator.items():
        values = {name: np.array([row[name] for row in own]) for name in (*by_name, "copy")}
        summary[generator] = {"pairs": len(own), "copies": int(values["copy"].sum())}
        summary[generator] |= {name: {"mean": values[name].mean(), "deviation": values[name].std()} for name in by_name}
        axes.scatter(values["appearance"], values["relational"], alpha=0.7, label=generator.lstrip("_"))
    if copies := [(row["appearance"], row["relational"]) for row in rows if row.get("copy")]:
        axes.scatter(*zip(*copies, strict=True), marker="x", color="black", label="copy of the input")
    axes.set(xlabel="appearance similarity (SigLIP)", ylabel="relational similarity", title="Analogies are top left")
    axes.legend()
    save_figure(figure, output / "similarity_space.png")
    write_csv(output / "pairs.csv", [row for row in rows if "copy" in row])
    write_json(output / "results.json", {"generators": summary, "skipped": skips.as_dict()})
    return summary
