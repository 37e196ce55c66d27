import pytest

from flexrel_jax.evaluation.tasks.grounding import Questions, _count_right
from flexrel_jax.input_pipeline.boxes import WHOLE_IMAGE
from flexrel_jax.input_pipeline.records import Record


@pytest.mark.quick
def test_a_box_is_right_if_it_has_the_phrase_or_nearly_is_one_that_has():
    boxes = [(0, 0, 0.2, 0.2), (0, 0, 0.2, 0.25), (0.5, 0.5, 1, 1), (0.3, 0, 0.4, 0.1), WHOLE_IMAGE]
    questions = Questions(Record("1", "", boxes, ["A dog.", "fur", "a tree", "a dog", "a park"]))
    assert questions.phrases == ["a dog", "fur", "a tree"]
    right = questions.right().T.tolist()
    assert right == [[1, 1, 0, 1], [1, 1, 0, 0], [0, 0, 1, 0]]
    counts = _count_right({"boxes": questions.boxes, "right": right, "ours": [3, 0, 0], "detector": [2, 2, 0]})
    assert counts == {"ours": 2, "chance": 1.5, "largest_box": 1, "detector": 0}


def test_the_model_of_drawn_scenes_finds_its_shapes(evaluate, tiny_owl):
    scores = evaluate(f"--config.eval.detector={tiny_owl}", tasks="grounding").results["grounding"]
    assert scores["gain_over_chance"] == pytest.approx(scores["accuracy"] - scores["accuracy_chance"])
    assert scores["gain_over_chance"] > 0.15
