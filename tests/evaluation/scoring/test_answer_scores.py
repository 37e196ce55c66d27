import json

import numpy as np
import pytest
from etils import epath

from flexrel_jax.evaluation.metrics.vqa import vqa_accuracy
from flexrel_jax.evaluation.scoring.answer_scores import question_scores
from flexrel_jax.input_pipeline.sources.questions import Question, read_answers
from tests.support.datasets import write_json


@pytest.mark.parametrize("name", ["vqa", "vqa/odd_counts"])
def test_accuracy_matches_the_official_evaluation(flexrel, shared, golden, name):
    truth = shared / f"golden/{name}/annotations.json"
    predictions = shared / f"golden/{name}/predictions.json"
    expected = golden(f"{name}/expected.json")
    scores = json.loads(flexrel("score", "vqa", "--ground-truth", truth, "--predictions", predictions).out)
    assert round(100 * scores["accuracy"], 2) == expected["overall"]
    by_type = {kind: round(100 * accuracy, 2) for kind, accuracy in scores["by_answer_type"].items()}
    assert by_type == expected["per_answer_type"]
    questions, _ = read_answers(epath.Path(truth))
    answers = {str(entry["question_id"]): entry["answer"] for entry in json.loads(predictions.read_text())}
    wanted = [expected["per_question"][question.question_id] for question in questions]
    np.testing.assert_allclose(100 * question_scores(questions, answers, False), wanted, atol=0.006)


@pytest.mark.quick
@pytest.mark.parametrize(("stemmed", "answer", "score"), [(True, "ski", 1), (False, "ski", 0), (False, "skiing", 1)])
def test_predictions_are_stemmed_when_the_answers_are(stemmed, answer, score):
    assert question_scores([Question("1", "1", "", (answer,) * 10, stemmed)], {"1": "skiing"}, False) == [score]


@pytest.mark.quick
def test_numbers_are_normalised_before_they_are_stemmed():
    assert vqa_accuracy("one", ["1"] * 9 + ["2"], by_stems=True) == 1


def test_a_zero_that_comes_from_long_answers_says_so(flexrel, tmp_path):
    truth = write_json(tmp_path / "a.json", {"annotations": [{"question_id": 5, "answers": [{"answer": "dog"}] * 10}]})
    for answer, warns in (("it is a small dog", True), ("a cat", False)):
        mine = write_json(tmp_path / "mine.json", [{"question_id": 5, "answer": answer}])
        printed = flexrel("score", "vqa", "--ground-truth", truth, "--predictions", mine)
        assert json.loads(printed.out)["accuracy"] == 0
        assert ("too long" in printed.err) == warns
