"""The question-answering benchmarks, each as a source of the images or videos that it asks about."""

import collections
from collections.abc import Callable
from typing import NamedTuple

from etils import epath

from flexrel_jax.input_pipeline.formats.tables import word_list
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, SourceConfig
from flexrel_jax.input_pipeline.sources.question_files import (
    Question,
    read_gqa,
    read_video_questions,
    read_vizwiz,
    read_vqa,
    read_vqa_answers,
)
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, first_existing, read_json
from flexrel_jax.input_pipeline.support.skips import SkipReport


class Benchmark(NamedTuple):
    """How one benchmark is read, scored and submitted."""

    title: str
    read: Callable[[epath.Path], list[Question]]
    file_names: tuple[str, ...]  # patterns for an image's id
    exact_match: bool = False  # or else VQA accuracy
    submission_keys: tuple[str, str] = ("question_id", "answer")


_COCO_NAMES = (
    "COCO_val2014_{:0>12}.jpg",
    "COCO_train2014_{:0>12}.jpg",
    "COCO_test2015_{:0>12}.jpg",
    "{:0>12}.jpg",
)
BENCHMARKS = {
    "vqav2": Benchmark("VQAv2", read_vqa, _COCO_NAMES),
    "okvqa": Benchmark("OK-VQA", read_vqa, _COCO_NAMES),
    "gqa": Benchmark("GQA", read_gqa, ("{}.jpg",), exact_match=True, submission_keys=("questionId", "prediction")),
    "vizwiz": Benchmark("VizWiz", read_vizwiz, ("{}",), submission_keys=("image", "answer")),
    "msrvtt_qa": Benchmark(
        "MSRVTT-QA", read_video_questions, ("video{}.mp4",), exact_match=True, submission_keys=("id", "answer")
    ),
    "msvd_qa": Benchmark(
        "MSVD-QA", read_video_questions, ("vid{}.avi",), exact_match=True, submission_keys=("id", "answer")
    ),
}


class Answers(NamedTuple):
    questions: list[Question]
    exact_match: bool  # or else VQA accuracy


def read_answers(path: epath.Path) -> Answers:
    """Reads any benchmark's file of answers. Its layout tells which benchmark it is, and so how it is scored."""
    content = read_json(path)
    if isinstance(content, dict):
        if "annotations" in content or "questions" in content:
            return Answers(read_vqa_answers(path), exact_match=False)
        return Answers(read_gqa(path), exact_match=True)
    entries = content if isinstance(content, list) else []
    if any(isinstance(entry, dict) and "video_id" in entry for entry in entries):
        return Answers(read_video_questions(path), exact_match=True)
    return Answers(read_vizwiz(path), exact_match=False)


class QuestionSource(InMemorySource):
    """Has one record for each image or video, with no regions.

    Attributes:
        benchmark: Which benchmark it is.
        questions: The questions by image id, including those whose image has no file.
    """

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        self.benchmark = BENCHMARKS[config.kind]
        path = as_path(config.path)
        if path.is_dir():
            path = path / "questions.json"
        folder = existing_folder(config.images or path.parent, "image folder")
        if self.benchmark.read is read_vqa and config.annotations:
            questions = read_vqa(path, answers_path=as_path(config.annotations[0]))
        else:
            questions = self.benchmark.read(path)
        self.questions = _group_by_image(questions, config.max_images)
        super().__init__(f"{self.benchmark.title}, {path}", self._find_files(path, folder, skips))

    def _find_files(self, path: epath.Path, folder: epath.Path, skips: SkipReport) -> list[Record]:
        youtube_names = _youtube_names(path.parent, folder, folder.parent)
        records = []
        for image_id in self.questions:
            names = [pattern.format(image_id) for pattern in self.benchmark.file_names]
            names += [youtube_names[name] for name in names if name in youtube_names]
            file = first_existing(folder / name for name in names)
            if file:
                records.append(Record(image_id, file, apply_exif=True))
            else:
                skips.add("image with no file (its questions count as wrong)", str(folder / names[0]))
        if self.questions and not records:
            raise InputError(f"{folder}: holds none of the files that {path.name} asks about, such as {names[0]}.")
        return records


def _group_by_image(questions: list[Question], max_images: int) -> dict[str, list[Question]]:
    by_image = collections.defaultdict(list)
    for question in questions:
        by_image[question.image_id].append(question)
    kept_ids = list(by_image)[: max_images or None]
    return {image_id: by_image[image_id] for image_id in kept_ids}


def _youtube_names(*folders: epath.Path) -> dict[str, str]:
    """Maps a name such as "vid1.avi" to the original one, which MSVD's clips keep."""
    names = {}
    for folder in folders:
        mapping = folder / "youtube_mapping.txt"
        if mapping.exists():
            for line in word_list(mapping):
                words = line.split()
                names[f"{words[-1]}.avi"] = f"{words[0]}.avi"
    return names
