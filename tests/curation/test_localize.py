import json
import tarfile

import pytest
from etils import epath

from flexrel_jax.curation.localize_report import Counts
from flexrel_jax.curation.pairs import open_streams
from flexrel_jax.input_pipeline.formats.images import read_image_file
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.commands import NO_EVAL, TINY, losses, read_lines
from tests.support.datasets import noise_image

TEXTS = ["a red dog", 'the "big" cat, asleep', "café sign"]


@pytest.fixture
def folder(tmp_path):
    for number in range(6):
        noise_image(tmp_path / f"pairs/{number}.jpg", number).with_suffix(".txt").write_text(TEXTS[number % 3])
    return tmp_path / "pairs"


def as_tar(folder):
    path = folder.parent / "shard.tar"
    with tarfile.open(path, "w") as archive:
        for file in sorted(folder.iterdir()):
            archive.add(file, file.name)
    return path


def read(path, skips=None):
    return [pair for stream in open_streams(epath.Path(path), None) for pair in stream(skips or SkipReport())]


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'image,caption\n0.jpg,a red dog\n1.jpg,"the ""big"" cat, asleep"\n2.jpg,café sign'),
        (
            "a.csv",
            "\ufeffMine\r\n\r\nFile Name; Text;\r\n0.jpg; a red dog;\r\n;;\r\n"
            '1.jpg;the "big" cat, asleep\r\n2.jpg;café sign',
        ),
        ("a.tsv", 'alt\timage\na red dog\t0.jpg\nthe "big" cat, asleep\t1.jpg\ncafé sign\t2.jpg\n'),
        ("a.jsonl", "\n\n".join(json.dumps({"image": f"{row}.jpg", "text": [TEXTS[row]]}) for row in range(3))),
    ],
    ids=["csv", "spreadsheet", "tsv", "jsonl"],
)
def test_every_layout_gives_the_same_pairs(folder, name, content):
    (folder / name).write_text(content, newline="")
    expected = [(pair.image, pair.texts) for pair in read(folder)[:3]]
    assert [(pair.image, pair.texts) for pair in read(folder / name)] == expected


@pytest.mark.quick
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"0.jpg,a dog", "no header row"), (b'image,text\n0.jpg,"a dog\n1.jpg,cat', "line 2"), (b"\xff\xfe", "UTF-8")],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "a.csv")


@pytest.mark.quick
@pytest.mark.parametrize("into_member", [0, 100, 2100])
def test_a_truncated_tar_is_reported_and_the_rest_kept(folder, into_member):
    path = as_tar(folder)
    with tarfile.open(path) as archive:
        cut = archive.getmember("4.jpg").offset + into_member
    path.write_bytes(path.read_bytes()[:cut])
    skips = SkipReport()
    assert [pair.image_id for pair in read(path, skips)] == ["0", "1", "2", "3"]
    assert skips.counts == {"rest of a damaged tar": 1}


@pytest.mark.quick
def test_a_repeated_key_in_a_tar_is_counted_and_its_last_image_keeps_its_own_text(folder):
    path = as_tar(folder)
    with tarfile.open(path, "a") as archive:
        for source, name in [("1.jpg", "0.jpg"), ("1.txt", "0.txt"), ("1.txt", "alone.txt"), ("1.txt", "._0.txt")]:
            archive.add(folder / source, name)
    skips = SkipReport()
    first, *others = read(path, skips)
    assert (read_image_file(first.image), first.texts) == ((folder / "1.jpg").read_bytes(), [TEXTS[1]])
    assert len(others) == 5
    assert skips.counts == {"repeated key in a tar (the last is read)": 1, ".txt file with no image": 1}


@pytest.mark.quick
def test_a_repeated_image_id_never_gives_one_images_captions_to_another(tmp_path):
    listed = [(1, "a.jpg"), (2, "b.jpg"), ("1", "c.jpg"), (2, "b.jpg")]
    images = [{"id": image_id, "file_name": name, "width": 9, "height": 9} for image_id, name in listed]
    annotations = [{"image_id": 1, "caption": "a dog"}, {"image_id": 2, "caption": "a cat"}]
    (tmp_path / "captions.json").write_text(json.dumps({"images": images, "annotations": annotations}))
    skips = SkipReport()
    (pair,) = read(tmp_path / "captions.json", skips)
    assert (pair.image, pair.texts) == (str(tmp_path / "b.jpg"), ["a cat"])
    assert skips.counts == {
        "image whose id another image has too": 2,
        "repeated entry of an image (it is read once)": 1,
    }


def test_shards_and_reruns_give_the_files_of_one_clean_run(flexrel, folder, tiny_owl, tmp_path):
    (folder / "3.jpg").write_bytes(b"broken")
    command = ["localize", "--captions", folder, "--model", tiny_owl, "--images-per-file=2", "--output"]

    def files(name):
        return {path.name: path.read_bytes() for path in (tmp_path / name).rglob("*.*")}

    assert "Skipped 1: unreadable image" in flexrel(*command, tmp_path / "whole").out
    flexrel(*command, tmp_path / "parts", "--shard=1/2")
    (first,) = (tmp_path / "parts").glob("*.jsonl")
    written = first.stat().st_mtime_ns
    flexrel(*command, tmp_path / "parts", "--shard=0/2")
    assert files("parts") == files("whole")

    (tmp_path / "parts/receipts/regions-00000-000002.json").unlink()  # as a kill before a file's receipt leaves it
    flexrel(*command, tmp_path / "parts")
    assert files("parts") == files("whole")
    assert first.stat().st_mtime_ns == written
    assert "threshold=0.1, not 0.5" in flexrel(*command, tmp_path / "parts", "--threshold=0.5", status=1).err
    (tmp_path / "parts/localize.json").unlink()
    assert "no localize.json" in flexrel(*command, tmp_path / "parts", "--threshold=0.5", status=1).err


def test_pairs_in_a_tar_become_a_falling_loss(flexrel, folder, tiny_owl, tmp_path):
    regions = tmp_path / "regions"
    flexrel("localize", "--captions", as_tar(folder), "--model", tiny_owl, "--threshold=0", "--output", regions)
    (written,) = regions.glob("*.jsonl")
    assert read_lines(written)[0]["image"].endswith("shard.tar::0.jpg")
    prepared = flexrel("prepare", "--kind=regions", "--path", regions, "--output", tmp_path / "tfds")
    assert "Wrote 6 images" in prepared.out
    sources = {
        "scenes.kind": "regions",
        "scenes.path": regions,
        "b.kind": "tfds",
        "b.path": tmp_path / "tfds",
    }
    mixture = [f"--config.data.train.{key}={value}" for key, value in sources.items()]
    flexrel("train", *TINY, *mixture, NO_EVAL, "--config.total_steps=60", "--workdir", tmp_path / "run")
    assert losses(tmp_path / "run")[-1] < losses(tmp_path / "run")[0] / 2


@pytest.mark.quick
def test_prefix_sharing_on_a_worked_example():
    counts = Counts()
    counts.add([{"box": [0, 0, 1, 1], "caption": text, "score": 1} for text in ("a dog", "a cat", "a red dog", "dog")])
    assert (counts["pairs"], counts["same_start"], counts["same_start_and_length"]) == (6, 3, 1)
