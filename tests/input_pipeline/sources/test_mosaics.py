import json

import numpy as np
import pytest
from PIL import Image, ImageColor

from flexrel_jax.input_pipeline.boxes import to_pixels
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.mosaics import SIZE, read_mosaics
from flexrel_jax.input_pipeline.support.skips import SkipReport

COLOURS = ["red", "lime", "blue", "yellow", "cyan", "magenta", "orange", "white"]


@pytest.mark.quick
def test_each_box_moves_with_its_picture_and_each_picture_is_used_once(tmp_path):
    lines = []
    for number, colour in enumerate(COLOURS):
        box = (10 + number, 20, 50 + number, 45)
        image = Image.new("RGB", (80 + 10 * number, 60))
        image.paste(colour, box)
        image.save(tmp_path / f"{colour}.png")
        lines.append({"image": f"{colour}.png", "regions": [{"box": box, "caption": colour, "style": "label"}]})
    (tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    config = SourceConfig(path=str(tmp_path / "boxes.jsonl"))
    mosaics = list(read_mosaics(config, SkipReport(), of="regions", labels_as_captions=True))

    assert sorted(text for mosaic in mosaics for text in mosaic.of_style(Style.LABEL).texts) == sorted(COLOURS)
    assert "an orange" in [text for mosaic in mosaics for text in mosaic.of_style(Style.CAPTION).texts]
    for mosaic in mosaics:
        for box, text in zip(to_pixels(mosaic.boxes, SIZE, SIZE), mosaic.texts, strict=True):
            inside = np.asarray(open_image(mosaic).crop(box.tolist())).mean(axis=(0, 1))
            np.testing.assert_allclose(inside, ImageColor.getrgb(text.split()[-1]), atol=12)


@pytest.mark.quick
def test_more_texts_go_to_the_tile_of_the_image_with_their_id(tmp_path):
    def write(name, texts_by_colour):
        lines = [
            {"image": f"{colour}.png", "regions": [{"box": None, "caption": text}]}
            for colour, text in texts_by_colour.items()
        ]
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
        return str(tmp_path / name)

    for colour in COLOURS[:4]:
        Image.new("RGB", (8, 8), colour).save(tmp_path / f"{colour}.png")
    config = SourceConfig(path=write("names.jsonl", {colour: colour for colour in COLOURS[:4]}))
    more = write("more.jsonl", {"absent": "unused", "blue": "all blue"})
    (mosaic,) = read_mosaics(config, SkipReport(), of="regions", more_texts=more)

    boxes = dict(zip(mosaic.texts, mosaic.boxes.tolist(), strict=True))
    assert boxes.keys() == {*COLOURS[:4], "all blue"}
    assert boxes["all blue"] == boxes["blue"]
