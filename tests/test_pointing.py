"""Masks, points, phrases and several answers, on the model of drawn scenes."""

import json

import numpy as np
import pytest
from PIL import Image

import flexrel_jax
from flexrel_jax.inference import predictor
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from tests.support.models import SCENES, random_model

BOX = [10, 20, 60, 70]


def test_a_mask_is_read_and_not_only_its_box(model, scenes):
    corners = np.zeros((96, 96), bool)
    corners[20, 10] = corners[69, 59] = True
    rectangle = [10, 20, 60, 20, 60, 70, 10, 70]
    for embed in (model.embed, model.embed_appearance):
        of_box, of_rectangle, of_corners = embed(scenes / "00.png", [BOX, rectangle, corners])
        np.testing.assert_allclose(of_rectangle, of_box, atol=1e-5)
        assert np.abs(of_corners - of_box).max() > 1e-3


def test_a_model_that_reads_only_boxes_says_so_once(monkeypatch):
    warnings = []
    monkeypatch.setattr(predictor.logger, "warning", warnings.append)
    model = flexrel_jax.Model(random_model(box_token="linear")[1])
    image = Image.new("RGB", (96, 96))
    scores = [model.score(image, "red", region) for region in (BOX, [10, 20, 60, 20, 10, 70], [10, 20, 60, 70, 10, 70])]
    assert scores[0] == scores[1] == scores[2]
    assert len(warnings) == 1


def test_a_point_says_which_box_it_picked(flexrel, model, trained_run, tiny_owl, scenes):
    flags = ["--box", BOX, "--point", "30,40", "--detector", tiny_owl, "--length=1,4", "--json"]
    run = flexrel("caption", trained_run, scenes / "00.png", *flags)
    entries = json.loads(run.out)
    assert [entry.get("point") for entry in entries] == [None, None, [30, 40], [30, 40]]
    x0, y0, x1, y1 = entries[2]["box"]
    assert x0 <= 30 <= x1 and y0 <= 40 <= y1
    assert "30,40 picked the box" in run.err
    expected = model.caption(scenes / "00.png", [BOX, entries[2]["box"]], length=[1, 4])
    assert [entry["caption"] for entry in entries] == [caption.caption for caption in expected]


def test_find_ranks_by_the_score_that_the_phrase_would_be_written_with(flexrel, model, trained_run, tmp_path):
    record = SCENES[0].of_style(flexrel_jax.Style.LABEL)
    open_image(record).save(path := tmp_path / "a.png")
    boxes = box_ops.to_pixels(record.boxes, 96, 96).round().tolist()
    (written,) = model.caption(path, boxes[-1], length=2)
    found = json.loads(
        flexrel("find", trained_run, path, written.caption, *(f"--box={box}" for box in boxes), "--json").out
    )
    assert sorted(entry["box"] for entry in found) == sorted(boxes)
    assert [entry["score"] for entry in found] == sorted((entry["score"] for entry in found), reverse=True)
    assert found[0] == {
        "image": str(path),
        **json.loads(written.to_json()),
        "score": pytest.approx(written.score, abs=1e-4),
    }


def test_with_no_boxes_find_takes_the_detectors(model, tiny_owl, scenes):
    found = model.find(scenes / "00.png", "a red circle", detector=str(tiny_owl))
    assert 1 < len(found) <= 32
    again = model.find(scenes / "00.png", "a red circle", [caption.box for caption in found])
    assert [caption.score for caption in again] == pytest.approx([caption.score for caption in found], abs=1e-5)


def test_samples_differ_and_follow_their_seed(model, scenes):
    def draw(**options):
        return [caption.caption for caption in model.caption(scenes / "00.png", BOX, length=4, samples=4, **options)]

    assert len(set(draw(temperature=5))) == 4
    assert draw(temperature=5) == draw(temperature=5) != draw(temperature=5, seed=1)
    assert set(draw(temperature=0.001)) == {model.caption(scenes / "00.png", BOX, length=4)[0].caption}


def test_beams_are_different_and_in_order_of_their_true_likelihood(model, scenes):
    path = scenes / "00.png"
    beams = model.caption(path, BOX, length=4, beams=4, samples=4)
    texts = [beam.caption for beam in beams]
    assert len(set(texts)) == 4
    found = [model.find(path, text, BOX)[0].score for text in texts]
    np.testing.assert_allclose([beam.score for beam in beams], found, atol=1e-4)
    (greedy,) = model.caption(path, BOX, length=4)
    *of_beams, of_greedy = model.score(path, [*texts, greedy.caption], BOX)
    assert of_beams == sorted(of_beams, reverse=True)
    assert of_beams[0] >= of_greedy - 1e-5
    assert model.caption(path, BOX, length=4, beams=4) == beams[:1]


@pytest.mark.parametrize(
    "options", [{"samples": 0}, {"beams": 2, "top_p": 0.5}, {"beams": 2, "samples": 3}, {"temperature": 0}]
)
def test_options_that_cannot_hold_are_refused(model, scenes, options):
    with pytest.raises(flexrel_jax.InputError):
        model.caption(scenes / "00.png", **options)


def test_similarity_of_two_images_and_of_a_table(flexrel, model, trained_run, scenes):
    a, b = scenes / "00.png", scenes / "06.png"
    whole = model.similarity(a, b)
    assert whole == pytest.approx(model.embed(a) @ model.embed(b), abs=1e-5)
    part = model.embed(a, BOX) @ model.embed(b)
    (scenes / "pairs.csv").write_text(f"A;B;Box A\n00.png;06.png;\n00.png;gone.png;\n00.png;06.png;{BOX}\n")
    run = flexrel("similarity", trained_run, "--pairs", scenes / "pairs.csv", "--json", status=1)
    np.testing.assert_allclose([row["score"] for row in json.loads(run.out)], [whole, part], atol=1e-5)
    assert "line 3" in run.err


def test_regions_are_indexed_and_found(flexrel, model, trained_run, scenes, tmp_path):
    boxes = [BOX, [40, 40, 90, 90]]
    lines = [json.dumps({"image": name, "regions": [{"box": box} for box in boxes]}) for name in ("00.png", "01.png")]
    (scenes / "boxes.jsonl").write_text("\n".join(lines))
    index = ["--index", tmp_path / "index"]

    def version():
        return json.loads((tmp_path / "index/index.json").read_text())["format_version"]

    flexrel("index", trained_run, scenes / "01.png", *index)
    assert version() == 1
    add_regions = ["index", trained_run, "--regions", scenes / "boxes.jsonl", *index]
    assert "Embedded 4 and pruned 0. The index holds 2 images, with 4 regions" in flexrel(*add_regions).out
    assert "Embedded 0" in flexrel(*add_regions).out
    assert version() == 2

    search = ["search", trained_run, *index, "--image", scenes / "00.png", "--box", BOX, "--json"]
    found = json.loads(flexrel(*search, "--draw", tmp_path / "found.png").out)
    assert sorted(match["box"] or [] for match in found) == [[], *boxes]
    for match in found:
        assert match["score"] == pytest.approx(
            model.similarity(scenes / "00.png", match["image"], BOX, match["box"]), abs=1e-5
        )

    (scenes / "01.png").write_bytes((scenes / "02.png").read_bytes())
    flexrel("index", trained_run, scenes / "01.png", *index)
    assert [match["box"] for match in json.loads(flexrel(*search).out)] == [None]
