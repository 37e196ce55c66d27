import pytest

from flexrel_jax.input_pipeline.support.files import (
    CannotWrite,
    all_or_none,
    append,
    as_path,
    replacing,
    write_atomically,
)
from tests.support.disks import full_disk

pytestmark = pytest.mark.quick


@pytest.mark.parametrize("write", [write_atomically, append])
@pytest.mark.parametrize("size", [200, 200_000], ids=["fails on closing", "fails on writing"])
def test_a_full_disk_names_the_file_and_leaves_it_as_it_was(tmp_path, write, size):
    path = as_path(tmp_path / "notes.txt")
    write(path, b"before")
    with pytest.raises(CannotWrite) as raised, full_disk(room=100):
        write(path, b"x" * size)
    assert str(raised.value) == f"{path}: cannot be written: File too large."
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == {"notes.txt": b"before"}


def test_an_interrupted_write_leaves_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt), replacing(as_path(tmp_path / "shard")) as partial:
        partial.write_bytes(b"half")
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


def test_files_that_belong_together_go_together_and_older_ones_stay(tmp_path):
    older, small, large = (as_path(tmp_path / name) for name in ("older", "small", "large"))
    older.write_bytes(b"mine")
    with pytest.raises(CannotWrite, match="large"), full_disk(room=100), all_or_none([older, small, large]):
        write_atomically(small, b"x")
        write_atomically(large, b"x" * 200)
    assert [file.name for file in tmp_path.iterdir()] == ["older"]


def test_a_file_in_place_of_the_folder_is_named(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(CannotWrite, match=r"out/report\.json: cannot be written"):
        write_atomically(as_path(tmp_path / "out" / "report.json"), b"{}")
