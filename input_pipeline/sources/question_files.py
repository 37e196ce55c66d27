"""Parses the official question files of VQAv2, OK-VQA, GQA, VizWiz, MSRVTT-QA and MSVD-QA."""

import dataclasses
from typing import NotRequired

from etils import epath
from typing_extensions import TypedDict

from flexrel_jax.input_pipeline.ids import Id
from flexrel_jax.input_pipeline.support.files import read_json_as


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    """A question about an image or a video, with the answers that people gave."""

    question_id: str
    image_id: str
    text: str
    answers: tuple[str, ...]  # empty in a test split
    stemmed: bool = False  # whether the answers are word stems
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
    image_id: Id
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
    video_id: Id
    question: str
    answer: str


def read_vqa_answers(path: epath.Path) -> list[Question]:
    """Reads VQAv2's or OK-VQA's annotations, which lack the questions' texts."""
    file = read_json_as(path, _VqaAnnotations, "the layout of VQA's annotations")
    return [
        Question(
            question_id=entry["question_id"],
            image_id=entry.get("image_id", ""),
            text="",
            answers=_answer_texts(entry["answers"]),
            stemmed=any("raw_answer" in answer for answer in entry["answers"]),
            kind=entry.get("answer_type", ""),
        )
        for entry in file["annotations"]
    ]


def read_vqa(path: epath.Path, answers_path: epath.Path | None = None) -> list[Question]:
    """Reads VQAv2's or OK-VQA's questions. By default the answers come from the official file beside them."""
    answers_path = answers_path or _official_answers_beside(path)
    answered = read_vqa_answers(answers_path) if answers_path else []
    answered_by_id = {question.question_id: question for question in answered}

    questions = []
    for entry in read_json_as(path, _VqaQuestions, "the layout of VQA's questions")["questions"]:
        question_id = entry["question_id"]
        question = answered_by_id.get(question_id) or Question(question_id, image_id="", text="", answers=())
        questions.append(dataclasses.replace(question, image_id=entry["image_id"], text=entry["question"]))
    return questions


def _official_answers_beside(questions_path: epath.Path) -> epath.Path | None:
    name = questions_path.name.replace("OpenEnded_", "").replace("questions", "annotations")
    path = questions_path.with_name(name)
    return path if path != questions_path and path.exists() else None


def read_gqa(path: epath.Path) -> list[Question]:
    questions = []
    for question_id, entry in read_json_as(path, dict[str, _Gqa], "GQA's layout").items():
        answers = (entry["answer"],) if "answer" in entry else ()
        questions.append(Question(question_id, entry["imageId"], entry["question"], answers))
    return questions


def read_vizwiz(path: epath.Path) -> list[Question]:
    """Reads VizWiz, where each image has one question, which goes by the image's name."""
    questions = []
    for entry in read_json_as(path, list[_VizWiz], "VizWiz's layout"):
        answers = _answer_texts(entry.get("answers", []))
        questions.append(Question(entry["image"], entry["image"], entry["question"], answers))
    return questions


def read_video_questions(path: epath.Path) -> list[Question]:
    questions = []
    for entry in read_json_as(path, list[_Video], "the layout of MSRVTT-QA and MSVD-QA"):
        questions.append(Question(entry["id"], entry["video_id"], entry["question"], (entry["answer"],)))
    return questions


def _answer_texts(answers: list[_Answer]) -> tuple[str, ...]:
    return tuple(answer["answer"] for answer in answers)
