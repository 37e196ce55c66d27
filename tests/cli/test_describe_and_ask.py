import subprocess
import sys

import pytest
from PIL import Image

from flexrel_jax.cli.each_image import EachImage
from flexrel_jax.inference.region_inputs import BoxOutsideImage, as_regions
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.chat_server import chat_server


def test_describe_writes_a_regions_file(flexrel, trained_run, tiny_owl, scenes, tmp_path):
    command = ["describe", trained_run, scenes / "00.png", "--detector", tiny_owl, "--output", tmp_path / "out.jsonl"]
    flexrel(*command, "--draw", tmp_path / "out.png")
    (record,) = open_source(SourceConfig("regions", str(tmp_path / "out.jsonl")), SkipReport())
    distinct = {(box.tobytes(), text) for box, text in zip(record.boxes, record.texts, strict=True)}
    assert len(record.texts) == len(distinct) > 2
    assert "exists" in flexrel(*command, status=1).err


def test_a_dialogue_describes_once_and_keeps_its_turns(flexrel, trained_run, tiny_owl, scenes):
    with chat_server(lambda request: f"Answer {len(request['messages'])}") as server:
        run = flexrel("ask", trained_run, scenes / "00.png", "What?", "Why?", "--detector", tiny_owl, *server.flags)
    first, second = (request["messages"] for request in server.requests)
    assert run.out == "Answer 1\nAnswer 3\n"
    assert "height 96 and width 96" in first[0]["content"]
    assert second[:2] == [first[0], {"role": "assistant", "content": "Answer 1"}]
    assert "height" not in second[2]["content"]


@pytest.mark.quick
def test_among_several_images_only_one_that_a_box_misses_is_skipped(tmp_path):
    small = str(tmp_path / "small.png")
    large = str(tmp_path / "large.png")
    Image.new("RGB", (10, 10)).save(small)
    Image.new("RGB", (50, 50)).save(large)

    def check_box(image):
        as_regions([20, 20, 40, 40], image.size)
        return []

    def fail_otherwise(image):
        raise InputError("The prefix 'outside the image' is too long.")

    images = EachImage([small, large], draw=None)
    assert list(images.map(check_box)) == [(large, [])]
    assert images.finish() == 1
    with pytest.raises(BoxOutsideImage):
        list(EachImage([small], draw=None).map(check_box))
    with pytest.raises(InputError, match="too long"):
        list(EachImage([small, large], draw=None).map(fail_otherwise))


@pytest.mark.quick
def test_help_imports_nothing_heavy():
    code = "import sys, flexrel_jax.cli.main as m; m.build_parser()\n"
    code += "print({'jax', 'numpy', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
