import dataclasses
import pathlib
import re
import subprocess

import pytest

from flexrel_jax.cli.main import parse_command_line
from flexrel_jax.config.keys import flatten_keys
from flexrel_jax.config.schema import Config
from tests.support.commands import code_blocks, commands_in
from tests.support.datasets import write_coco

ROOT = pathlib.Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()
PAGES = sorted((ROOT / "docs").glob("*.md"))


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    for folder in ("configs", "flexrel_jax"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


def test_the_readmes_python(in_a_clone, capsys):
    (code,) = code_blocks(README, "python")
    exec(code, {})
    *captions, similarity = capsys.readouterr().out.splitlines()
    short, medium, long = (len(caption.split()) for caption in captions)
    assert 1 == short < medium < long
    assert all("cat" in caption for caption in captions)
    assert float(similarity) > 0.3


def test_the_readmes_commands(in_a_clone, flexrel, tmp_path):
    """The COCO commands get a stock layout of four images, and two steps."""
    for split in ("train2017", "val2017"):
        write_coco(tmp_path / "coco", split)
    short = ["--config.total_steps=2", "--config.batch_size=2", "--config.eval.images_per_device=4"]
    short.append("--config.eval.tasks=region_classification")
    for program, *arguments in commands_in(README.replace("/data/coco", str(tmp_path / "coco"))):
        if program == "make":
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True, capture_output=True)
        elif program == "python":
            assert "top1" in flexrel(arguments[0].removesuffix(".py"), *arguments[1:], *short).out
        else:
            assert flexrel(*arguments).out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_docs_use_real_flags_and_links(page):
    text = re.sub(r"(?<= )\[--.*?\]|\$VLM", "", page.read_text())
    for words in (words for words in commands_in(text) if words[0] == "flexrel"):
        assert parse_command_line(words[1:]).run  # it exits at an unknown flag
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((\w+\.md)", text))


def test_every_config_field_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    names = {key.rpartition(".")[2] for key in flatten_keys(dataclasses.asdict(Config()))}
    assert {name for name in names if not re.search(rf"[`.]{name}[`=.]", text)} == set()
