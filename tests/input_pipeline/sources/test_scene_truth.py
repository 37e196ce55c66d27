import pytest

from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scene_truth import Verdict, figures_of, judge
from flexrel_jax.input_pipeline.sources.scenes import COLOURS, DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport

pytestmark = pytest.mark.quick
SCENES = DrawnScenes(SourceConfig(split="test", max_images=120), SkipReport())
OPPOSITES = {"large": "small", "above": "below", "inside": "around", "beside": "above", "near": "opposite"}
OPPOSITES |= {"small": "large", "below": "above", "around": "inside", "opposite": "near"}


def captioned_figures():
    for record in SCENES:
        figures = figures_of(record)
        for number, text in enumerate(record.of_style(Style.CAPTION).texts):
            yield text, figures[number // 8], figures


def test_every_caption_of_the_data_is_true_and_of_no_other_figure():
    for text, figure, figures in captioned_figures():
        assert judge(text, figure, figures) == Verdict.TRUE, text
        if " " in text:  # no two figures have one colour
            assert [judge(text, other, figures) == Verdict.TRUE for other in figures].count(True) == 1


def test_any_one_wrong_word_is_found():
    for text, figure, figures in captioned_figures():
        words = text.split()
        if len(words) < 8:
            continue
        absent = next(colour for colour in COLOURS if colour not in {other.colour for other in figures})
        changes = {
            1: (OPPOSITES[words[1]], Verdict.WRONG_SIZE),
            2: (absent, Verdict.WRONG_FIGURE),
            3: ("cross" if words[3] != "cross" else "circle", Verdict.WRONG_FIGURE),
            4: (OPPOSITES[words[4]], Verdict.WRONG_NEIGHBOUR),
            5: ("circle", Verdict.MALFORMED),
            6: (figure.colour, Verdict.WRONG_NEIGHBOUR),
            7: ("cross" if words[7] != "cross" else "circle", Verdict.WRONG_NEIGHBOUR),
        }
        for place, (word, verdict) in changes.items():
            assert judge(" ".join([*words[:place], word, *words[place + 1 :]]), figure, figures) == verdict


def test_in_a_row_either_neighbour_is_true_and_the_far_one_is_not():
    left, middle, right = figures = figures_of(SCENES[2])
    about_right = f"beside a {right.colour} {right.shape}"
    assert judge(f"{middle.shape} {about_right}", middle, figures) == Verdict.TRUE
    assert judge(f"{left.shape} {about_right}", left, figures) == Verdict.WRONG_NEIGHBOUR
    assert judge("", left, figures) == Verdict.MALFORMED
