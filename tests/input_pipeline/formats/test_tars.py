import io
import tarfile

import pytest

from flexrel_jax.input_pipeline.formats import tars

pytestmark = pytest.mark.quick


def test_each_of_many_tars_is_scanned_once(tmp_path, monkeypatch):
    contents = {}
    for number in range(100):
        with tarfile.open(tmp_path / f"{number}.tar", "w") as archive:
            for name in ("a.jpg", "b.jpg"):
                member = tarfile.TarInfo(name)
                content = contents[f"{archive.name}::{name}"] = f"{number}{name}".encode()
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    scanned = []
    members = tars.members
    monkeypatch.setattr(tars, "members", lambda path: scanned.append(path) or members(path))

    for name in [*contents] * 2:
        assert tars.read_member(name) == contents[name]
    assert len(scanned) == 100
    with pytest.raises(FileNotFoundError):
        tars.read_member(f"{tmp_path}/0.tar::c.jpg")
