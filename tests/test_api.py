import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import ExifTags, Image

import flexrel_jax
from flexrel_jax.inference.inputs import as_image

BOX = [10, 20, 60, 70]


def test_paths_pictures_arrays_and_masks_agree(model, scenes):
    path, mask = scenes / "01.png", np.zeros((96, 96), bool)
    mask[20:70, 10:60] = True
    expected, array = model.caption(path, BOX, length=[1, 4]), np.asarray(Image.open(path))
    assert [len(caption.caption.split()) for caption in expected] == [1, 4]
    assert (
        model.caption([Image.open(path), array, array / 255], [mask, [BOX], Image.fromarray(mask)], length=[1, 4])
        == [expected] * 3
    )


def test_shapes_follow_the_question(model, scenes):
    paths = sorted(scenes.iterdir())
    assert model.embed(paths[0]).shape == model.embed_text("{Objects} in a row").shape == (384,)
    assert model.embed(paths[0], [BOX] * 3).shape == model.embed(paths[:3]).shape == (3, 384)
    assert model.score(paths[0], ["square", "a red circle"], [BOX] * 3).shape == (3, 2)
    assert model.caption(paths[0], []) == []
    (answer,) = model.caption(paths[0], BOX, attribute="color")
    assert answer.caption.startswith("the color is ") and len(answer.caption.split()) == 4


def test_one_photo_in_any_file_gives_one_caption_and_score(flexrel, trained_run, photos, tmp_path):
    photo = Image.open(photos[0]).convert("RGB")
    (turned := Image.Exif())[ExifTags.Base.Orientation] = 6
    photo.save(tmp_path / "mon café 1.png")
    photo.convert("RGBA").save(tmp_path / "alpha.png")
    photo.save(tmp_path / "lossless.webp", lossless=True)
    photo.convert("CMYK").save(tmp_path / "cmyk.tiff")
    photo.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    entries = json.loads(flexrel("caption", trained_run, tmp_path, "--box", "-5,20,200,9999", "--json").out)
    assert len(entries) == 5 and len({(entry["caption"], entry["score"]) for entry in entries}) == 1
    assert entries[0]["box"] == [0, 20, 200, photo.height]


@pytest.mark.parametrize("mode", ["L", "P", "I;16"])
def test_grey_palette_and_16_bit_files(tmp_path, mode):
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16)
    image = Image.fromarray(grey.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(grey).convert(mode)
    image.save(tmp_path / "a.png")
    np.testing.assert_array_equal(as_image(tmp_path / "a.png"), np.stack([grey] * 3, axis=-1))


@pytest.mark.parametrize(
    ("damage", "box", "cause"),
    [
        (lambda path: path.write_bytes(b""), "0,0,9,9", "the file is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "0,0,9,9", "truncated"),
        (lambda path: Image.new("1", (15_000, 15_000)).save(path), "0,0,9,9", "limit"),
        (lambda path: None, "50,50,10,10", "reversed"),
        (lambda path: None, "100,100,200,200", "outside the image"),
    ],
)
def test_bad_input_gets_one_line(flexrel, trained_run, scenes, damage, box, cause):
    damage(scenes / "00.png")
    run = flexrel("caption", trained_run, scenes / "00.png", "--box", box, status=1)
    assert cause in run.err and run.err.count("\n") == 1 and not run.out


def test_an_export_is_its_workdir_and_needs_no_tensorflow(flexrel, model, trained_run, scenes, tmp_path):
    flexrel("export", trained_run, export := tmp_path / "export")
    assert "| length_compliance | 40 | exact |" in (export / "README.md").read_text()
    code = (
        "import sys, flexrel_jax; model = flexrel_jax.load(sys.argv[1])\n"
        "print(model.fingerprint, model.caption(sys.argv[2]))\n"
        "assert not {'tensorflow', 'orbax.checkpoint'} & sys.modules.keys()"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, export, scenes / "00.png"], text=True)
    assert printed == f"{model.fingerprint} {model.caption(scenes / '00.png')}\n"

    (export / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(flexrel_jax.InputError, match="Upgrade"):
        flexrel_jax.load(export)


def test_an_export_loads_by_its_hugging_face_id(flexrel, model, trained_run, tmp_path, monkeypatch):
    flexrel("export", trained_run, tmp_path)

    def download(repo, name, dry_run=False):
        path = {"lab/model": tmp_path / name}[repo]
        return SimpleNamespace(file_size=path.stat().st_size) if dry_run else path

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert flexrel_jax.load("lab/model").fingerprint == model.fingerprint
