import json

import av
import numpy as np
import pytest

from flexrel_jax.input_pipeline.formats.videos import read_frames
from flexrel_jax.llm.questions import short_answer
from tests.support.chat_server import chat_server, text_of
from tests.support.datasets import noise_image, write_json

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


def write_video(path, frames=32):
    with av.open(str(path), "w") as video:
        stream = video.add_stream("mpeg4", rate=8, width=64, height=48)
        for number in range(frames):
            video.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 8 * number, np.uint8))))
        video.mux(stream.encode())
    return path


@pytest.mark.quick
def test_a_reply_is_cleaned_before_scoring():
    assert [short_answer(text) for text in ("Yes.", "**Answer:** Red\nbecause", '"2"')] == ["yes", "red", "2"]


@pytest.mark.quick
def test_frames_are_evenly_spaced(tmp_path):
    frames = read_frames(str(write_video(tmp_path / "a.mp4")))
    brightness = [np.mean(frame) for frame in frames]
    np.testing.assert_allclose(brightness, 8 * np.arange(2, 32, 4), atol=6)  # frames differ by 8


@pytest.mark.parametrize("benchmark", FILES)
def test_each_benchmark_from_its_official_files(flexrel, trained_run, tiny_owl, tmp_path, benchmark):
    name, content = FILES[benchmark]
    write_media = noise_image if name.endswith("jpg") else write_video
    write_media(tmp_path / name)
    (tmp_path / "youtube_mapping.txt").write_text("abc_1_2 vid1\n")
    questions = write_json(tmp_path / "v2_OpenEnded_mscoco_questions.json", content)
    answers = write_json(
        tmp_path / "v2_mscoco_annotations.json", {"annotations": [{"question_id": 5, "answers": DOGS}]}
    )
    with chat_server(lambda request: "Dog." if text_of(request).startswith("You answer") else "cat") as server:
        config = f"qa:benchmark={benchmark},questions={questions},endpoint={server.url},llm=mock"
        settings = [f"--config.eval.detector={tiny_owl}", "--config.eval.question_boxes=2", "--output", tmp_path]
        settings.append("--config.eval.question_attributes=colour")
        flexrel("eval", "--config", config, *settings, "--model", trained_run)
    assert json.loads((tmp_path / "results.json").read_text())["question_answering"] == {
        "accuracy": 1,
        "accuracy_question_only": 0,
        "too_long": 0,
    }
    if name.endswith("jpg"):
        objects = text_of(server.requests[0]).partition("Objects:\n")[2].partition("\n\n")[0].splitlines()
        assert [line.count("the color is") for line in objects] == [1, 1]
        assert ("detection score" in objects[0]) == (benchmark == "vizwiz")
    (entry,) = json.loads((tmp_path / "submission.json").read_text())
    assert entry == SUBMITTED.get(benchmark, {"id": 5}) | {"prediction" if benchmark == "gqa" else "answer": "dog"}
    files = [
        "--ground-truth",
        answers if benchmark == "vqav2" else questions,
        "--predictions",
        tmp_path / "submission.json",
    ]
    assert json.loads(flexrel("score", "vqa", *files).out)["accuracy"] == 1
