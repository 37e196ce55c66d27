import pytest

from flexrel_jax.evaluation.tasks.colour_naming import ColourNaming, coloured_boxes, colours_named
from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport

LEFT = (0, 0, 0.5, 1)
RIGHT = (0.5, 0, 1, 1)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("caption", "colours"),
    [
        ("A pink dress.", {"pink"}),
        ("a small grey dog", {"gray"}),
        ("a black and white dog", {"black", "white"}),
        ("a black-and-white dog", {"black", "white"}),
        ("a dog with a red ball", set()),
        ("a brown dog's collar", set()),
        ("a white man", set()),
        ("an orange", set()),
    ],
)
def test_only_a_things_own_colour_counts(caption, colours):
    assert colours_named(caption) == colours


@pytest.mark.quick
def test_a_box_needs_exactly_one_colour_among_all_its_captions():
    boxes = [LEFT, LEFT, LEFT, RIGHT, RIGHT, box_ops.WHOLE_IMAGE]
    texts = ["a grey dog", "gray dog", "a dog", "a tan hat", "a brown hat", "a green field"]
    assert coloured_boxes(Record("1", "1.jpg", boxes, texts)) == {LEFT: "gray"}


@pytest.mark.quick
def test_scores_are_shares_of_boxes():
    predictions = [
        {"index": 0, "boxes": [LEFT] * 3, "colours": ["gray", "red", "red"], "answers": ["grey", "red,", "red-blue"]},
        {"index": 1, "boxes": [LEFT] * 2, "colours": ["blue", "green"], "answers": ["blue", "dark"]},
    ]
    source = InMemorySource("one", [Record("1", "1.jpg", [LEFT], ["a dog"])])
    estimates = ColourNaming(None, source, SkipReport()).score(None, predictions).estimates
    assert estimates["accuracy"].value == pytest.approx(3 / 5)
    assert estimates["accuracy_commonest"].value == pytest.approx(2 / 5)


def test_it_asks_as_the_model_does(evaluate, saved_predictions, model):
    outcome = evaluate(tasks="colour_naming", images=4)
    assert set(outcome.results["colour_naming"]) == {"accuracy", "accuracy_commonest"}

    prediction = saved_predictions("colour_naming")[0]
    record = DrawnScenes(SourceConfig(split="test", max_images=4), SkipReport())[0]
    assert {text.split()[0] for text in record.texts} >= set(prediction["colours"])
    image = open_image(record)
    captions = model.caption(image, box_ops.to_pixels(prediction["boxes"], *image.size), attribute="colour")
    assert [caption.caption for caption in captions] == [f"the color is {answer}" for answer in prediction["answers"]]
