import itertools
import json

import numpy as np
import pytest
from PIL import Image

from flexrel_jax.curation.caption_replies import checked_caption
from flexrel_jax.curation.image_filter import Classifier
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.chat_server import chat_server
from tests.support.commands import TINY, read_lines


def test_filter_anonymize_train_and_judge_against_an_unreliable_server(flexrel, scenes, tmp_path):
    for number, path in enumerate(sorted(scenes.iterdir())):
        (scenes / f"group{number % 6}").mkdir(exist_ok=True)
        path.rename(scenes / f"group{number % 6}" / path.name)
    replies = iter([429, "Yes.", 500, "no", "perhaps", None, *["yes"] * 8])
    with chat_server(lambda request: next(replies)) as server:
        run = flexrel("filter", scenes, *server.flags, "--concurrency=1", "--output", tmp_path)
    assert "Kept 9 of 10" in run.out
    assert "Skipped 2: unusable reply" in run.err

    replies = itertools.chain(["a dog"], (f'"{{Subject}} in pattern {number}."' for number in range(99)))
    captions = tmp_path / "captions.jsonl"
    with chat_server(lambda request: next(replies)) as server:
        kept = tmp_path / "kept.txt"
        command = ["anonymize", "--groups", scenes, "--images", kept, *server.flags, "--output", captions]
        assert "Skipped 1: unusable reply (no {Placeholder})" in flexrel(*command).err
        captions.write_bytes(captions.read_bytes()[:-20])  # as a kill leaves it
        flexrel(*command)
    lines = read_lines(captions)
    assert len(lines) == len({line["image"] for line in lines}) == 9
    assert len({line["regions"][0]["caption"] for line in lines if "group3" in line["image"]}) == 1

    replies = itertools.chain(["nonsense"], itertools.repeat("Score: 8 out of 10"))
    with chat_server(lambda request: next(replies)) as server:
        data = []
        for source in ("train.scenes", "eval"):
            data += [f"--config.data.{source}.kind=regions", f"--config.data.{source}.path={captions}"]
        settings = [
            "tasks=relational_retrieval",
            "retrieval.judge=true",
            f"llm.endpoint={server.url}",
            "llm.model=mock",
        ]
        judged = [f"--config.eval.{setting}" for setting in settings]
        run = flexrel("train", *TINY, *data, *judged, "--config.total_steps=5", "--workdir", tmp_path / "run")
    scores = json.loads((tmp_path / "run/eval/results.json").read_text())["relational_retrieval"]
    assert scores["judge"] == scores["judge_random"] == 8
    assert "Skipped 1: unusable reply" in run.err


def test_our_decoder_writes_anonymous_captions_and_no_file_is_overwritten(flexrel, trained_run, scenes, tmp_path):
    command = ["anonymize", "--images", scenes, "--model", trained_run, "--output", tmp_path / "out.jsonl"]
    flexrel(*command)
    assert read_lines(tmp_path / "out.jsonl")[0]["regions"][0]["caption"] == "{Object} inside {Container}"
    (tmp_path / "out.jsonl").write_text("my notes")
    assert "Choose a new --output" in flexrel(*command, status=1).err
    assert (tmp_path / "out.jsonl").read_text() == "my notes"


@pytest.mark.quick
@pytest.mark.parametrize("reply", ["a dog", "{Subject on {Object}", "{} runs", "{A} {B}", "{A}" + " on" * 64])
def test_a_caption_with_bad_placeholders_is_refused(reply):
    with pytest.raises(ValueError, match=r"[Pp]laceholder|braces|words"):
        checked_caption(reply)


@pytest.mark.quick
def test_the_classifier_learns_from_examples(tmp_path):
    class MeanColour:
        def embed(self, images):
            return np.array([np.mean(image, axis=(0, 1)) / 255 for image in images])

    paths = [str(tmp_path / f"{number}.png") for number in range(14)]
    for number, path in enumerate(paths):
        Image.new("RGB", (4, 4), (200 * (number % 2), number, 90)).save(path)
    classifier = Classifier(MeanColour(), paths[1:12:2], paths[0:12:2], SkipReport())
    assert classifier.held_out(0.5) == {"precision": 1, "recall": 1}
    assert [score > 0.5 for score in classifier.scores(paths[12:]).values()] == [False, True]
