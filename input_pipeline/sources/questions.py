"""The official files of VQAv2, OK-VQA, GQA, VizWiz, MSRVTT-QA and MSVD-QA."""

import collections
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, NotRequired

from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.formats.tables import word_list
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.base import InMemorySource, SourceConfig
from flexrel_jax.input_pipeline.sources.coco_file import Id
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import as_path, existing_folder, read_json, read_json_as
from flexrel_jax.input_pipeline.support.skips import SkipReport


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    question_id: str
    image_id: str
    text: str
    answers: tuple[str, ...]  # empty in a test split
    stemmed: bool = False
    kind: str = ""  # VQAv2's answer type


class _Answer(TypedDict):
    answer: str
    raw_answer: NotRequired[str]  # in OK-VQA's official file, whose `answer` is stemmed


class _VqaAnnotation(TypedDict):
    question_id: Id
    image_id: NotRequired[Id]
    answers: list[_Answer]
    answer_type: NotRequired[str]


class _VqaQuestion(TypedDict):
    question_id: Id
    image_id: int
    question: str


class _VqaAnnotations(TypedDict):
    annotations: list[_VqaAnnotation]


class _VqaQuestions(TypedDict):
    questions: list[_VqaQuestion]


class _Gqa(TypedDict):
    imageId: Id
    question: str
    answer: NotRequired[str]


class _VizWiz(TypedDict):
    image: str
    question: str
    answers: NotRequired[list[_Answer]]


class _Video(TypedDict):
    id: Id
    video_id: int
    question: str
    answer: str


def _vqa_answers(path: epath.Path) -> list[Question]:
    return [
        Question(
            str(entry["question_id"]),
            str(entry.get("image_id", "")),
            "",
            tuple(answer["answer"] for answer in entry["answers"]),
            any("raw_answer" in answer for answer in entry["answers"]),
            entry.get("answer_type", ""),
        )
        for entry in read_json_as(path, _VqaAnnotations, "the layout of VQA's annotations")["annotations"]
    ]


def _vqa(path: epath.Path, answers: epath.Path | None = None) -> list[Question]:
    """The answers are in the file beside it that has the official name, unless another is given."""
    beside = path.with_name(path.name.replace("OpenEnded_", "").replace("questions", "annotations"))
    answers = answers or (beside if beside != path and beside.exists() else None)
    known = {question.question_id: question for question in (_vqa_answers(answers) if answers else ())}
    return [
        dataclasses.replace(
            known.get(name := str(entry["question_id"]), Question(name, "", "", ())),
            image_id=str(entry["image_id"]),
            text=entry["question"],
        )
        for entry in read_json_as(path, _VqaQuestions, "the layout of VQA's questions")["questions"]
    ]


def _gqa(path: epath.Path) -> list[Question]:
    entries = read_json_as(path, dict[str, _Gqa], "GQA's layout").items()
    return [
        Question(key, str(e["imageId"]), e["question"], (e["answer"],) if "answer" in e else ()) for key, e in entries
    ]


def _vizwiz(path: epath.Path) -> list[Question]:
    entries = read_json_as(path, list[_VizWiz], "VizWiz's layout")
    return [
        Question(e["image"], e["image"], e["question"], tuple(a["answer"] for a in e.get("answers", ())))
        for e in entries
    ]


def _video(path: epath.Path) -> list[Question]:
    entries = read_json_as(path, list[_Video], "the layout of MSRVTT-QA and MSVD-QA")
    return [Question(str(e["id"]), str(e["video_id"]), e["question"], (e["answer"],)) for e in entries]


class Benchmark(NamedTuple):
    title: str
    read: Callable[[epath.Path], list[Question]]
    file_names: tuple[str, ...]  # patterns for an image's id
    exact_match: bool = False  # or else VQA accuracy
    submission_keys: tuple[str, str] = ("question_id", "answer")


_COCO_NAMES = (*(f"COCO_{split}_{{:0>12}}.jpg" for split in ("val2014", "train2014", "test2015")), "{:0>12}.jpg")
BENCHMARKS = {
    "vqav2": Benchmark("VQAv2", _vqa, _COCO_NAMES),
    "okvqa": Benchmark("OK-VQA", _vqa, _COCO_NAMES),
    "gqa": Benchmark("GQA", _gqa, ("{}.jpg",), True, ("questionId", "prediction")),
    "vizwiz": Benchmark("VizWiz", _vizwiz, ("{}",), False, ("image", "answer")),
    "msrvtt_qa": Benchmark("MSRVTT-QA", _video, ("video{}.mp4",), True, ("id", "answer")),
    "msvd_qa": Benchmark("MSVD-QA", _video, ("vid{}.avi",), True, ("id", "answer")),
}


def read_answers(path: epath.Path) -> tuple[list[Question], bool]:
    """Any benchmark's file of answers, told by its layout, and whether it is scored by exact match."""
    content = read_json(path)
    if isinstance(content, dict):
        is_vqa = bool({"annotations", "questions"} & content.keys())
        return (_vqa_answers(path), False) if is_vqa else (_gqa(path), True)
    is_video = isinstance(content, list) and any(isinstance(entry, dict) and "video_id" in entry for entry in content)
    return (_video(path), True) if is_video else (_vizwiz(path), False)


def _youtube_names(*folders: epath.Path) -> dict[str, str]:
    """MSVD's clips keep their original names; the mapping gives "vid1" for each."""
    paths = [path for folder in folders if (path := folder / "youtube_mapping.txt").exists()]
    pairs = (line.split() for path in paths for line in word_list(path))
    return {f"{pair[-1]}.avi": f"{pair[0]}.avi" for pair in pairs}


class QuestionSource(InMemorySource):
    """One record an image or video, with no regions."""

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        self.benchmark, path = BENCHMARKS[config.kind], as_path(config.path)
        path = path / "questions.json" if path.is_dir() else path
        folder = existing_folder(config.images or path.parent, "image folder")
        given_answers = self.benchmark.read is _vqa and config.annotations
        questions = _vqa(path, as_path(config.annotations[0])) if given_answers else self.benchmark.read(path)
        by_image = collections.defaultdict(list)
        for question in questions:
            by_image[question.image_id].append(question)
        self.questions = dict(list(by_image.items())[: config.max_images or None])

        renamed, records = _youtube_names(path.parent, folder, folder.parent), []
        for image_id in self.questions:
            names = [pattern.format(image_id) for pattern in self.benchmark.file_names]
            names += [renamed[name] for name in names if name in renamed]
            if name := next((name for name in names if (folder / name).exists()), None):
                records.append(Record.without_regions(image_id, str(folder / name), apply_exif=True))
            else:
                skips.add("image with no file (its questions count as wrong)", str(folder / names[0]))
        if self.questions and not records:
            raise InputError(f"{folder}: holds none of the files that {path.name} asks about, such as {names[0]}.")
        super().__init__(f"{self.benchmark.title}, {path}", records)
