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
OTHER_PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "flexrel_jax/shipped/flexrel-256m/README.md"]


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    for folder in ("configs", "flexrel_jax"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)


def test_the_readmes_python_prints_what_it_shows(in_a_clone, capsys):
    (code,) = code_blocks(README, "python")
    exec(code, {})
    assert [capsys.readouterr().out] == code_blocks(README, "text")[1:]


def test_the_readmes_first_command_prints_what_it_shows_from_any_folder(flexrel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = next(words for words in commands_in(README) if words[0] == "flexrel")
    assert flexrel(*first[1:]).out == code_blocks(README, "text")[0]


@pytest.mark.quick
def test_the_readme_is_short_and_its_make_targets_exist():
    assert len(README.splitlines()) < 120
    for target in re.findall(r"\bmake ([a-z-]+)", README):
        subprocess.run(["make", "--dry-run", target], cwd=ROOT, check=True, capture_output=True)


def test_training_on_a_stock_coco_folder(in_a_clone, flexrel, tmp_path):
    """The manual's command gets four images, and two steps."""
    for split in ("train2017", "val2017"):
        write_coco(tmp_path / "data/coco", split)
    short = ["--config.total_steps=2", "--config.batch_size=2", "--config.eval.images_per_device=4"]
    short.append("--config.eval.tasks=region_classification")
    section = (ROOT / "docs/training.md").read_text().partition("## Training on COCO")[2]
    _download, (_, *train), *_ = commands_in(section)
    assert "top1" in flexrel(*train, *short).out


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.quick
@pytest.mark.parametrize("page", [*PAGES, *OTHER_PAGES], ids=lambda page: page.name)
def test_the_docs_use_real_flags_and_links(page):
    text = re.sub(r"(?<= )\[--.*?\]|\$VLM", "", page.read_text())
    for words in (words for words in commands_in(text) if words[0] == "flexrel"):
        assert parse_command_line(words[1:]).run  # it exits at an unknown flag
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


def test_every_config_field_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    names = {key.rpartition(".")[2] for key in flatten_keys(dataclasses.asdict(Config()))}
    assert {name for name in names if not re.search(rf"[`.]{name}[`=.]", text)} == set()
