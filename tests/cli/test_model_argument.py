import shlex

import pytest

from flexrel_jax.cli.main import parse_command_line

pytestmark = pytest.mark.quick
SHIPPED = "flexrel-256m"


@pytest.fixture(autouse=True)
def folder_of_a_user(tmp_path, monkeypatch):
    for name in ["run/run.json", "run/samples.png", "export/config.json", "photos/a.jpg", "a.jpg", "no_suffix"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("caption a.jpg", {"model": SHIPPED, "images": ["a.jpg"]}),
        ("caption --box 1,2,3,4 a.jpg photos", {"model": SHIPPED, "images": ["a.jpg", "photos"]}),
        ("caption photos a.jpg", {"model": SHIPPED, "images": ["photos", "a.jpg"]}),
        ("caption no_suffix a.jpg", {"model": SHIPPED, "images": ["no_suffix", "a.jpg"]}),
        ("caption missing.JPG a.jpg", {"model": SHIPPED, "images": ["missing.JPG", "a.jpg"]}),
        ("caption missing", {"model": SHIPPED, "images": ["missing"]}),
        ("caption flexrel-256m a.jpg", {"model": SHIPPED, "images": ["a.jpg"]}),
        ("caption run a.jpg", {"model": "run", "images": ["a.jpg"]}),
        ("caption export --box -1,2,3,4 a.jpg", {"model": "export", "images": ["a.jpg"]}),
        ("caption someone/model-v1.5 photos", {"model": "someone/model-v1.5", "images": ["photos"]}),
        ("caption run -- -a.jpg", {"model": "run", "images": ["-a.jpg"]}),
        ("index photos --index found", {"model": SHIPPED, "images": ["photos"]}),
        ("ask a.jpg 'What is it?'", {"model": SHIPPED, "file": "a.jpg", "questions": ["What is it?"]}),
        ("ask run a.jpg", {"model": "run", "file": "a.jpg", "questions": []}),
        ("similarity a.jpg b.jpg", {"model": SHIPPED, "a": "a.jpg", "b": "b.jpg"}),
        ("similarity run --json a.jpg b.jpg", {"model": "run", "a": "a.jpg", "b": "b.jpg"}),
        ("similarity --pairs t.csv", {"model": SHIPPED, "a": None}),
        ("similarity run --pairs t.csv", {"model": "run", "a": None}),
        ("find a.jpg 'a dog'", {"model": SHIPPED, "image": "a.jpg", "text": "a dog"}),
        ("find run a.jpg dog", {"model": "run", "image": "a.jpg", "text": "dog"}),
        ("caption --regions photos --output o.jsonl", {"model": SHIPPED, "images": None, "path": "photos"}),
        ("caption lab/model --regions photos --images x", {"model": "lab/model", "images": None, "image_folder": "x"}),
        ("serve", {"model": SHIPPED}),
        ("serve --port 80 run", {"model": "run"}),
        ("search --index found --image a.jpg", {"model": SHIPPED}),
        ("analogies pairs.csv --output out", {"model": SHIPPED, "manifest": "pairs.csv"}),
    ],
)
def test_the_model_may_be_left_out(line, expected):
    args = vars(parse_command_line(shlex.split(line)))
    assert {name: args[name] for name in expected} == expected


def test_a_model_alone_is_not_taken_for_a_folder_of_images(flexrel):
    assert "required: IMAGE" in flexrel("caption", "run", status=2).err
