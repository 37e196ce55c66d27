import json

import av
import numpy as np
import pytest
from etils import epath

from flexrel_jax.evaluation.scoring.answer_scores import question_scores
from flexrel_jax.input_pipeline.formats.videos import read_frames
from flexrel_jax.input_pipeline.sources.questions import Question, read_answers
from flexrel_jax.llm.questions import short_answer
from tests.support.chat_server import chat_server, text_of
from tests.support.datasets import noise_image, write_json


@pytest.mark.parametrize("name", ["vqa", "vqa/odd_counts"])
def test_accuracy_matches_the_official_evaluation(flexrel, shared, name):
    truth, predictions, expected = (
        shared / f"golden/{name}/{f}.json" for f in ("annotations", "predictions", "expected")
    )
    expected = json.loads(expected.read_text())
    scores = json.loads(flexrel("score", "vqa", "--ground-truth", truth, "--predictions", predictions).out)
    assert round(100 * scores["accuracy"], 2) == expected["overall"]
    assert {kind: round(100 * own, 2) for kind, own in scores["by_answer_type"].items()} == expected["per_answer_type"]
    questions, _ = read_answers(epath.Path(truth))
    answers = {str(entry["question_id"]): entry["answer"] for entry in json.loads(predictions.read_text())}
    wanted = [expected["per_question"][question.question_id] for question in questions]
    np.testing.assert_allclose(100 * question_scores(questions, answers, False), wanted, atol=0.006)


@pytest.mark.parametrize(("stemmed", "answer", "score"), [(True, "ski", 1), (False, "ski", 0), (False, "skiing", 1)])
def test_predictions_are_stemmed_when_the_answers_are(stemmed, answer, score):
    assert question_scores([Question("1", "1", "", (answer,) * 10, stemmed)], {"1": "skiing"}, False) == [score]


def test_a_reply_is_cleaned_before_scoring():
    assert [short_answer(text) for text in ("Yes.", "**Answer:** Red\nbecause", '"2"')] == ["yes", "red", "2"]


def write_video(path, frames=32):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("mpeg4", rate=8, width=64, height=48)
        for number in range(frames):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 8 * number, np.uint8))))
        video.mux(stream.encode())
    return path


def test_frames_are_evenly_spaced(tmp_path):
    frames = read_frames(str(write_video(tmp_path / "a.mp4")))
    np.testing.assert_allclose(
        [np.mean(frame) for frame in frames], 8 * np.arange(2, 32, 4), atol=6
    )  # frames differ by 8


DOGS = [{"answer": "dog"}] * 10
VIDEO_QUESTIONS = [{"id": 5, "video_id": 1, "question": "What?", "answer": "dog"}]
FILES = {
    "vqav2": ("COCO_val2014_000000000001.jpg", {"questions": [{"question_id": 5, "image_id": 1, "question": "What?"}]}),
    "gqa": ("n1.jpg", {"5": {"imageId": "n1", "question": "What?", "answer": "dog"}}),
    "vizwiz": ("v.jpg", [{"image": "v.jpg", "question": "What?", "answers": DOGS}]),
    "msrvtt_qa": ("video1.mp4", VIDEO_QUESTIONS),
    "msvd_qa": ("abc_1_2.avi", VIDEO_QUESTIONS),
}
SUBMITTED = {"vqav2": {"question_id": 5}, "gqa": {"questionId": "5"}, "vizwiz": {"image": "v.jpg"}}


@pytest.mark.parametrize("benchmark", FILES)
def test_each_benchmark_from_its_official_files(flexrel, trained_run, tiny_owl, tmp_path, benchmark):
    name, content = FILES[benchmark]
    (noise_image if name.endswith("jpg") else write_video)(tmp_path / name)
    (tmp_path / "youtube_mapping.txt").write_text("abc_1_2 vid1\n")
    questions = write_json(tmp_path / "v2_OpenEnded_mscoco_questions.json", content)
    answers = write_json(
        tmp_path / "v2_mscoco_annotations.json", {"annotations": [{"question_id": 5, "answers": DOGS}]}
    )
    with chat_server(lambda request: "Dog." if text_of(request).startswith("You answer") else "cat") as server:
        config = f"qa:benchmark={benchmark},questions={questions},endpoint={server.url},llm=mock"
        settings = [f"--config.eval.detector={tiny_owl}", "--config.eval.question_boxes=2", "--output", tmp_path]
        flexrel("eval", "--config", config, *settings, "--model", trained_run)
    assert json.loads((tmp_path / "results.json").read_text())["question_answering"] == {
        "accuracy": 1,
        "accuracy_question_only": 0,
    }
    (entry,) = json.loads((tmp_path / "submission.json").read_text())
    assert entry == SUBMITTED.get(benchmark, {"id": 5}) | {"prediction" if benchmark == "gqa" else "answer": "dog"}
    files = [
        "--ground-truth",
        answers if benchmark == "vqav2" else questions,
        "--predictions",
        tmp_path / "submission.json",
    ]
    assert json.loads(flexrel("score", "vqa", *files).out)["accuracy"] == 1
