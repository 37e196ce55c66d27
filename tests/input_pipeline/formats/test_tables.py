import csv

import pytest
from etils import epath

from flexrel_jax.input_pipeline.formats.tables import read_table, text_lines
from flexrel_jax.input_pipeline.support import progress
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport

pytestmark = pytest.mark.quick

COLUMNS = {"image": ["image"], "text": ["text"]}


def read(path, skips=None):
    rows = read_table(epath.Path(path), COLUMNS, skips or SkipReport())
    return [(row.cells["image"], row.cells["text"]) for row in rows]


def write_unquoted(path, delimiter, images, text_first):
    rows = list(zip(images, ['"Red square', "blue square", 'green square 12"', "grey"], strict=True))
    lines = [delimiter.join(row[::-1] if text_first else row) for row in [("image", "text"), *rows]]
    path.write_text("\n".join(lines))
    return rows


@pytest.mark.parametrize("text_first", [False, True])
@pytest.mark.parametrize("images", [["a.jpg", "my b.JPEG", "c.png", "d.jpg"], ["9f3a", "12", "7c", "0"]])
def test_two_stray_quotes_never_join_rows(tmp_path, images, text_first):
    rows = write_unquoted(tmp_path / "a.tsv", "\t", images, text_first)
    assert read(tmp_path / "a.tsv") == rows
    write_unquoted(tmp_path / "a.csv", ",", images, text_first)
    with pytest.raises(InputError, match="line 2: a quote opens here and closes on line 4"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("delimiter", ",\t;")
def test_a_text_of_several_lines_stays_one_cell(tmp_path, delimiter):
    texts = ["a dog,\nrunning, fast", "sizes\n1,2;3\t4", "see\nb.jpg", 'one\n\n"two"\tthree', "last"]
    rows = [(f"{number}.jpg", text) for number, text in enumerate(texts)]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("image", "text"), *rows])
    assert read(tmp_path / "a.csv") == rows


def test_odd_json_lines_are_counted_and_the_rest_kept(tmp_path):
    lines = [
        "[" * 100_000,
        '{"image": ' + "9" * 5000 + ', "text": "a dog"}',
        '{"image": "a.jpg", "text": "a cat \\ud83d"}',
        '{"image": "b.jpg", "text": "a cat \\ud83d\\ude00"}',
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    skips = SkipReport()
    assert read(tmp_path / "a.jsonl", skips) == [("b.jpg", "a cat \U0001f600")]
    assert skips.counts == {"line that is not a JSON object": 2, "line with half of an emoji": 1}


@pytest.mark.parametrize(("count", "bars"), [(100, []), (30_000, ["Reading a.txt"])])
def test_only_a_long_file_shows_progress(tmp_path, monkeypatch, count, bars):
    shown = []

    def bar(items, description, *arguments, **options):
        shown.append(description)
        return items

    monkeypatch.setattr(progress, "tqdm", bar)
    lines = [f"{number}\n" for number in range(count)]
    (tmp_path / "a.txt").write_text("".join(lines))
    assert list(text_lines(epath.Path(tmp_path / "a.txt"))) == lines
    assert shown == bars
