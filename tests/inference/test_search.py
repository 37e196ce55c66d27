import json
import tarfile

import numpy as np
import pytest
from etils import epath

from flexrel_jax.inference import search_index
from flexrel_jax.inference.search_index import SearchIndex
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.datasets import noise_image


@pytest.mark.quick
@pytest.mark.parametrize("top", [1, 5, 30])
@pytest.mark.parametrize("weight", [0, -0.3, 1])
def test_search_agrees_with_sorting_every_score(tmp_path, top, weight):
    rng = np.random.default_rng(0)
    relational = rng.standard_normal((20, 8), np.float32)
    appearance = rng.standard_normal((20, 4)).astype(np.float16).astype(np.float32)  # as the index stores it
    names = [f"{number}.png" for number in range(20)]
    folder = epath.Path(tmp_path)
    SearchIndex(folder, "model", create=True).add_part([(name, None) for name in names], relational, appearance)

    matches = SearchIndex(folder, "model").search(relational[3], appearance[3], weight, top, exclude=names[3])
    scores = (1 - abs(weight)) * relational @ relational[3] + weight * appearance @ appearance[3]
    expected = [number for number in np.argsort(-scores) if number != 3][:top]
    assert [match.image for match in matches] == [names[number] for number in expected]
    np.testing.assert_allclose([match.score for match in matches], scores[expected], atol=1e-5)


class MeanColour:
    def embed(self, images, boxes):
        return [[np.mean(image, axis=(0, 1))] for image in images]

    embed_appearance = embed


@pytest.fixture
def warnings(monkeypatch):
    logged = []
    monkeypatch.setattr(search_index.logger, "warning", logged.append)
    return logged


@pytest.mark.quick
def test_photographs_that_moved_are_reported_until_they_are_pruned(tmp_path, warnings):
    paths = [str(noise_image(tmp_path / f"photos/{number}.png", number)) for number in range(2)]
    with tarfile.open(tmp_path / "shard.tar", "w") as archive:
        archive.add(paths[0], "0.png")
    index = SearchIndex(epath.Path(tmp_path / "index"), "model", create=True)
    index.update(MeanColour(), [*paths, f"{tmp_path}/shard.tar::0.png"], SkipReport())
    index.search(np.ones(3))
    assert not warnings

    (tmp_path / "photos").rename(tmp_path / "moved")
    moved = [path.replace("/photos/", "/moved/") for path in paths]
    index.search(np.ones(3))
    assert warnings.pop().startswith("2 of the 3 matches were moved or deleted")
    assert index.update(MeanColour(), moved, SkipReport()) == (2, 0)
    assert warnings.pop().startswith("2 of the index's 3 images were moved or deleted")
    assert index.update(MeanColour(), moved, SkipReport(), prune=True) == (0, 2)
    assert len(index.search(np.ones(3))) == 3
    assert not warnings


@pytest.mark.quick
def test_an_index_that_lost_its_marker_is_not_adopted(tmp_path):
    folder = epath.Path(tmp_path)
    SearchIndex(folder, "model", create=True).add_part([("a.png", None)], np.ones((1, 3)), np.ones((1, 3)))
    (folder / "index.json").unlink()
    with pytest.raises(InputError, match=r"no index\.json"):
        SearchIndex(folder, "another model", create=True)
    assert not (folder / "index.json").exists()


def test_index_and_search(flexrel, model, trained_run, scenes, tmp_path):
    index = ["--index", tmp_path / "index"]

    def search(*query):
        return json.loads(flexrel("search", trained_run, *index, *query, "--json", "--top=20").out)

    assert "Embedded 12" in flexrel("index", trained_run, scenes, *index).out
    found = search("--image", scenes / "00.png", "--appearance", "-0.3", "--draw", tmp_path / "sheet.png")
    assert len(found) == 11
    assert found[0]["image"].endswith("06.png")
    assert (tmp_path / "sheet.png").exists()
    pair = flexrel("similarity", trained_run, scenes / "00.png", scenes / "06.png", "--appearance=-0.3", "--json")
    assert found[0]["score"] == pytest.approx(json.loads(pair.out)["score"], abs=1e-3)
    best_two = search("--text", "{Object} inside {Container}")[:2]
    assert {epath.Path(match["image"]).name for match in best_two} == {"00.png", "06.png"}

    (scenes / "01.png").write_bytes((scenes / "00.png").read_bytes())
    (scenes / "02.png").unlink()
    (scenes / "bad.png").write_bytes(b"")
    (tmp_path / "index/.partial-0").write_bytes(b"PK")  # as a kill leaves it
    run = flexrel("index", trained_run, scenes, *index, "--prune")
    assert "Embedded 1 and pruned 1. The index holds 11" in run.out
    assert "Skipped 1: unreadable" in run.err
    found = search("--image", scenes / "00.png", "--box=0,0,96,48")
    expected = model.embed([match["image"] for match in found]) @ model.embed(scenes / "00.png", [0, 0, 96, 48])
    np.testing.assert_allclose([match["score"] for match in found], np.sort(expected)[::-1], atol=1e-5)

    flexrel("export", trained_run, tmp_path / "earlier", "--step=150")
    assert "another model" in flexrel("index", tmp_path / "earlier", scenes, *index, status=1).err
