"""Shows that training ties a caption to its own box, by scores that a model which ignored the box could not reach."""

import itertools
import json

import numpy as np
from PIL import Image

import flexrel_jax
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import COLOURS, DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.commands import NO_EVAL, TINY

QUARTERS = [(0, 0, 8, 8), (8, 0, 16, 8), (0, 8, 8, 16), (8, 8, 16, 16)]


def draw_tiles(colours):
    image = Image.new("RGB", (16, 16))
    for box, colour in zip(QUARTERS, colours, strict=True):
        image.paste(COLOURS[colour], box)
    return image


def write_tiles(folder, arrangements):
    lines = []
    for number, colours in enumerate(arrangements):
        draw_tiles(colours).save(folder / f"{number}.png")
        regions = [{"box": box, "caption": f"{colour} tile"} for box, colour in zip(QUARTERS, colours, strict=True)]
        lines.append(json.dumps({"image": f"{number}.png", "regions": regions}))
    path = folder / "tiles.jsonl"
    path.write_text("\n".join(lines))
    return path


def test_a_trained_model_names_its_own_box_and_not_a_neighbour(flexrel, tmp_path):
    """Each image has four tiles of different colours, so ignoring the box would get one in four right."""
    arrangements = np.random.default_rng(0).permutation(list(itertools.permutations(COLOURS, 4))).tolist()
    held_out = arrangements[:20]
    settings = [
        "--config.data.train.scenes.kind=regions",
        f"--config.data.train.scenes.path={write_tiles(tmp_path, arrangements[20:])}",
        "--config.data.train.scenes.max_images=0",
        "--config.total_steps=300",
        "--config.log_steps=100",
        "--config.optimizer.warmup_steps=20",
    ]
    flexrel("train", *TINY, NO_EVAL, *settings, "--workdir", tmp_path / "run")

    model = flexrel_jax.load(tmp_path / "run")
    right = []
    for colours in held_out:
        captions = model.caption(draw_tiles(colours), QUARTERS, length=2)
        right += [caption.caption == f"{colour} tile" for caption, colour in zip(captions, colours, strict=True)]
    assert np.mean(right) > 0.9


def test_a_scenes_caption_is_likeliest_for_its_own_box(model):
    """The short quickstart run cannot name most colours yet, but it already tells a scene's boxes apart."""
    scenes = DrawnScenes(SourceConfig(split="test", max_images=48), SkipReport())
    right = []
    for record in scenes:
        shapes = record.where(np.array([len(text.split()) == 8 for text in record.texts]))  # one for each box
        image = open_image(record)
        likelihoods = model.score(image, shapes.texts, shapes.boxes * (image.size * 2))
        right += list(likelihoods.argmax(axis=0) == np.arange(len(shapes.texts)))
    ignoring_the_box = len(scenes) / len(right)
    assert np.mean(right) > ignoring_the_box + 0.15
