import html
import re

import pytest
from markdown_it import MarkdownIt

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.storage.model_card import model_card
from flexrel_jax.storage.workdir import Workdir
from tests.support.models import random_model

NAMES = ["<img src=x>", "[mine](https://example.org)", "`a` *b* __c__ &amp; d|e", "my_boxes"]


@pytest.mark.quick
def test_a_name_from_the_config_stays_text(tmp_path):
    _, saved = random_model()
    data = {name: {"images": 1, "content": "", "weight": 1.0} for name in NAMES}
    workdir = Workdir(tmp_path)
    workdir.write_description(ConfigFile("quickstart").load({}), saved.tokenizer, data, saved.facts)
    page = MarkdownIt().render(model_card(workdir, saved))
    sources = re.search("of a run on (.*)</p>", page)[1]
    assert "<" not in sources
    assert all(f"{name} (1 images)" in html.unescape(sources) for name in NAMES)
