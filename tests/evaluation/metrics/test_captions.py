import numpy as np
import pytest

from flexrel_jax.evaluation.metrics import captions
from flexrel_jax.evaluation.metrics.captions import caption_metrics
from flexrel_jax.evaluation.metrics.meteor import Pair, sentence_meteor
from flexrel_jax.evaluation.metrics.ptb_tokenizer import ptb_tokenize


def test_sentence_meteor_matches_the_jar(golden):
    pairs = golden("densecap/meteor_pairs.json")
    found = sentence_meteor([Pair(pair["candidate"], tuple(pair["references"])) for pair in pairs])
    np.testing.assert_allclose(found, [pair["meteor"] for pair in pairs], atol=1e-9)


def test_odd_text_leaves_later_captions_in_step():
    odd = ["a\ndog\r\u2028", "a ||| dog", "café", "<b a", "href>x</b>", "", "|||", "\ud800\0"]
    _, meteors = caption_metrics([*odd, "a red car"], [[text] for text in [*odd, "a red car"]], range(9))
    assert meteors[[0, 1, 2, 8]].tolist() == [1, 1, 1, 1] and meteors[5] == 0


def test_no_java_need_be_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert ptb_tokenize(["A dog's café."]) == ["a dog 's café"]


@pytest.mark.parametrize(("images", "warns"), [(1, True), (40, False)])
def test_cider_of_a_few_images_comes_with_a_warning(monkeypatch, images, warns):
    logged = []
    monkeypatch.setattr(captions.logger, "warning", lambda message, count: logged.append(message))
    texts = [f"a dog called number{image}" for image in range(images)]
    scores, _ = caption_metrics(texts, [[text] for text in texts], range(images))
    assert (scores["cider"].value == 0) == warns
    assert any("CIDEr needs many images" in message for message in logged) == warns
