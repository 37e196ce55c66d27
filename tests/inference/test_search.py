import json

import numpy as np
import pytest


def test_index_and_search(flexrel, model, trained_run, scenes, tmp_path):
    index = ["--index", tmp_path / "index"]

    def search(*query):
        return json.loads(flexrel("search", trained_run, *index, *query, "--json", "--top=20").out)

    assert "Embedded 12" in flexrel("index", trained_run, scenes, *index).out
    found = search("--image", scenes / "00.png", "--appearance", "-0.3", "--draw", tmp_path / "sheet.png")
    assert len(found) == 11 and found[0]["image"].endswith("06.png") and (tmp_path / "sheet.png").exists()
    pair = flexrel("similarity", trained_run, scenes / "00.png", scenes / "06.png", "--appearance=-0.3", "--json")
    assert found[0]["score"] == pytest.approx(json.loads(pair.out)["score"], abs=1e-3)
    assert {match["image"][-6:] for match in search("--text", "{Object} inside {Container}")[:2]} == {
        "00.png",
        "06.png",
    }

    (scenes / "01.png").write_bytes((scenes / "00.png").read_bytes())
    (scenes / "02.png").unlink()
    (scenes / "bad.png").write_bytes(b"")
    (tmp_path / "index/.partial-0").write_bytes(b"PK")  # as a kill leaves it
    run = flexrel("index", trained_run, scenes, *index, "--prune")
    assert "Embedded 1 and pruned 1. The index holds 11" in run.out and "Skipped 1: unreadable" in run.err
    found = search("--image", scenes / "00.png", "--box=0,0,96,48")
    expected = model.embed([match["image"] for match in found]) @ model.embed(scenes / "00.png", [0, 0, 96, 48])
    np.testing.assert_allclose([match["score"] for match in found], np.sort(expected)[::-1], atol=1e-5)

    flexrel("export", trained_run, tmp_path / "earlier", "--step=150")
    assert "another model" in flexrel("index", tmp_path / "earlier", scenes, *index, status=1).err
