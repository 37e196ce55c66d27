import matplotlib
import pytest

from flexrel_jax.pictures.figures import as_png, new_figure

NOT_TEX = r"$\nonsense{ and 5$"


def chart():
    figure = new_figure(3, 2)
    axes = figure.subplots()
    axes.bar([NOT_TEX, f"b {NOT_TEX}"], [1, 2], label=NOT_TEX)
    axes.set(title=NOT_TEX, xlabel=NOT_TEX)
    figure.legend()
    return as_png(figure)


@pytest.mark.quick
def test_dollar_signs_stay_text_and_no_global_setting_changes():
    with matplotlib.rc_context({"text.parse_math": False}):
        expected = chart()
    with matplotlib.rc_context({"text.parse_math": True}):
        assert chart() == expected
        assert matplotlib.rcParams["text.parse_math"]
