"""Every request here goes to a server on loopback. The real hosts are never asked."""

import hashlib
import random
import shlex
import zipfile

import pytest

from flexrel_jax.downloads import transfer
from flexrel_jax.downloads.catalogue import Part
from flexrel_jax.downloads.dataset_folder import DatasetFolder
from flexrel_jax.input_pipeline.support.errors import InputError
from tests.support.datasets import write_coco
from tests.support.mirror import files_under, mirror, zipped

pytestmark = pytest.mark.quick
IMAGES = {"VG_100K/1.jpg": random.Random(1).randbytes(3000), "VG_100K/2.jpg": random.Random(2).randbytes(3000)}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(transfer, "_PAUSES_IN_SECONDS", (0,))


@pytest.fixture
def server():
    with mirror({"images.zip": zipped(IMAGES)}) as running:
        yield running


@pytest.fixture
def download(flexrel, server, tmp_path):
    def run(*flags, status=0):
        where = ["--mirror", server.url, "--output", tmp_path / "vg"]
        return flexrel("download", "vg", "--parts=images", *where, *flags, status=status)

    return run


def test_sizes_and_terms_come_first_and_a_second_run_fetches_nothing(download, server, tmp_path):
    listing = download("--list").out
    assert "CC BY 4.0" in listing and "6.2 kB" in listing
    assert not server.requests and not (tmp_path / "vg").exists()
    download()
    assert files_under(tmp_path / "vg", "*/*.*") == IMAGES
    assert "already there" in download().out
    assert len(server.requests) == 1


def test_a_dropped_connection_carries_on_from_its_last_byte(download, server, tmp_path):
    server.most_bytes = 2500
    download()
    assert [asked for _, asked in server.requests] == [None, "bytes=2500-", "bytes=5000-"]
    assert files_under(tmp_path / "vg", "*/*.*") == IMAGES


@pytest.mark.parametrize("change", [{}, {"takes_ranges": False}, {"modified": "Tue, 02 Jan 2024 00:00:00 GMT"}])
def test_a_later_run_finishes_the_file_whatever_the_server_does(download, server, tmp_path, change):
    server.most_bytes = 2500
    server.takes_ranges = False
    assert "Run the same command" in download(status=1).err
    images = IMAGES | {"VG_100K/1.jpg": b"new" * 1000} if "modified" in change else IMAGES
    vars(server).update({"most_bytes": None, "takes_ranges": True, "files": {"images.zip": zipped(images)}} | change)
    download()
    assert server.requests[-1][1] == "bytes=2500-"
    assert files_under(tmp_path / "vg", "*/*.*") == images


def a_link():
    entry = zipfile.ZipInfo("VG_100K/link")
    entry.external_attr = 0o120777 << 16
    return {entry: "../.."}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zipped(IMAGES | {"../outside.txt": b"x"}), "outside the folder"),
        (zipped(IMAGES | {"..\\outside.txt": b"x"}), "outside the folder"),
        (zipped(IMAGES | a_link()), "is a link"),
        (zipped({"other/1.jpg": b"x"}), "holds no VG_100K"),
        (b"<html>Sign in</html>", "not a whole zip"),
        (zipped(IMAGES).replace(IMAGES["VG_100K/2.jpg"], bytes(3000)), "CRC"),
    ],
    ids=["parent", "backslash", "link", "other archive", "web page", "changed bytes"],
)
def test_a_bad_archive_is_refused_and_a_good_one_can_follow(download, server, tmp_path, content, cause):
    server.files = {"images.zip": content}
    assert cause in download(status=1).err
    assert [path.name for path in tmp_path.iterdir()] == ["vg"]
    server.files = {"images.zip": zipped(IMAGES)}
    download()
    assert files_under(tmp_path / "vg", "VG_100K/*") == IMAGES


def test_an_archive_at_hand_is_unpacked_and_no_file_is_replaced(download, server, tmp_path):
    for name, content in {"downloads/images.zip": zipped(IMAGES), "VG_100K/1.jpg": b"mine"}.items():
        (tmp_path / "vg" / name).parent.mkdir(parents=True)
        (tmp_path / "vg" / name).write_bytes(content)
    assert "Kept 1 of your files" in download().err
    assert files_under(tmp_path / "vg", "VG_100K/*") == IMAGES | {"VG_100K/1.jpg": b"mine"}
    assert not server.requests


def test_a_published_checksum_must_hold(server, tmp_path):
    part = Part(f"{server.url}/images.zip", "VG_100K", 1, hashlib.sha256(server.files["images.zip"]).hexdigest())
    folder = DatasetFolder(str(tmp_path))
    with pytest.raises(InputError, match="SHA-256"):
        folder.add(part._replace(sha256="0" * 64))
    assert not folder.has(part)
    folder.add(part)
    assert folder.has(part)


def test_a_reader_names_the_command_that_mends_its_folder(flexrel, tmp_path):
    write_coco(tmp_path / "whole", "val2017")
    archives = {
        "annotations_trainval2017.zip": zipped(files_under(tmp_path / "whole", "annotations/*")),
        "val2017.zip": zipped(files_under(tmp_path / "whole", "val2017/*")),
    }
    folder = tmp_path / "my coco"
    inspect = ["inspect", folder, "--kind=coco", "--split=val", "--output", tmp_path / "seen"]
    with mirror(archives) as server:
        flexrel("download", "coco", "--parts=annotations", "--mirror", server.url, "--output", folder)
        _, _, command = flexrel(*inspect, status=1).err.partition("run: flexrel ")
        assert "is not the published file" in flexrel(*shlex.split(command), "--mirror", server.url).err
    flexrel(*inspect)
