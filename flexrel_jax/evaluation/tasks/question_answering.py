"""Answers a benchmark's questions from descriptions, beside a baseline that sees only the question."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from flexrel_jax.evaluation.metrics.vqa import stem
from flexrel_jax.evaluation.scoring.answer_scores import mean_by_image, question_scores, too_long
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import (
    EvaluationTask,
    Example,
    NotApplicable,
    Prediction,
    Scores,
)
from flexrel_jax.inference.prompts import caption_prompts
from flexrel_jax.inference.proposals import Proposals
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, read_upright
from flexrel_jax.input_pipeline.formats.videos import VIDEO_SUFFIXES
from flexrel_jax.input_pipeline.ids import json_id
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.questions import BENCHMARKS, Question, QuestionSource
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.llm import questions as prompts
from flexrel_jax.llm.client import LanguageModel, Messages
from flexrel_jax.models.prefixes import Scene
from flexrel_jax.pretrained.owl.detector import Detector

_PAPER = {"vqav2": 0.656, "gqa": 0.488, "okvqa": 0.521, "vizwiz": 0.418, "msrvtt_qa": 0.250, "msvd_qa": 0.395}
_ANSWER_TOKENS = 12


class QuestionAnswering(EvaluationTask):
    """Describes each image in words, and has a language model answer its questions from the description."""

    needs_scene = False

    def set_up(self) -> None:
        if not isinstance(self.source, QuestionSource):
            raise NotApplicable(f"data.eval.kind must be one of {', '.join(BENCHMARKS)}")
        self._benchmark = self.source.benchmark
        self._questions_by_image = self.source.questions
        self._llm = LanguageModel(self.config.eval.llm)
        kind = self.config.data.eval.kind
        caption_prompts([None], [], self.config.eval.question_attributes)  # refuses an unknown name
        self._proposals = Proposals()
        self._is_vizwiz = kind == "vizwiz"
        self._request = prompts.ONE_WORD_OR_UNANSWERABLE if self._is_vizwiz else prompts.ONE_WORD
        self.published = {"accuracy": f"FlexCap, {self._benchmark.title}, with a large language model: {_PAPER[kind]}"}
        self.protocol = (
            f"{self._benchmark.title} by {'exact match' if self._benchmark.exact_match else 'VQA accuracy'}. "
            f"{self.config.eval.llm.model} answers from captions of up to {self.config.eval.question_boxes} boxes, "
            "made without the question. A question that gets no answer counts as wrong. too_long is the share "
            "of answers with more words than any true one, which cannot match it."
        )

    def fetch_models(self) -> None:
        Detector(self.config.eval.detector)

    def settings(self) -> object:
        options = self.config.eval
        return options.question_boxes, options.question_attributes, options.detector, self._is_vizwiz

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction]:
        return [self._describe(subject, record) for record in records]

    def _describe(self, subject: Subject, record: Record) -> Prediction:
        try:
            return {"description": self._description(subject, str(record.image))}
        except UnreadableImage as error:
            return {"unreadable": str(error)}

    def _description(self, subject: Subject, path: str) -> str:
        options = self.config.eval
        if path.lower().endswith(VIDEO_SUFFIXES):
            return prompts.describe_file(subject.model, path, options.question_boxes, options.detector)
        image = read_upright(path)
        found = self._proposals.top(options.detector, image, options.question_boxes)
        return prompts.describe_detections(subject.model, image, found, options.question_attributes, self._is_vizwiz)

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        answers = self._answer(self._descriptions(predictions), "from captions")
        blind_answers = self._answer(dict.fromkeys(self._questions_by_image, ""), "from the question alone")
        questions = self._questions_about(self._questions_by_image)
        files = {
            "submission.json": self._submission(questions, answers),
            "submission_question_only.json": self._submission(questions, blind_answers),
        }
        with_truth = [question for question in questions if question.answers]
        if not with_truth:  # a test split
            return Scores({}, files=files)

        exact_match = self._benchmark.exact_match
        always_stem = self.config.eval.stem_answers
        scores = {
            "accuracy": question_scores(with_truth, answers, exact_match, always_stem),
            "accuracy_question_only": question_scores(with_truth, blind_answers, exact_match, always_stem),
            "too_long": too_long(with_truth, answers),
        }
        examples = _examples(predictions, with_truth, answers, scores["accuracy"].tolist())
        return Scores(mean_by_image(with_truth, scores), examples, files=files)

    def _descriptions(self, predictions: Sequence[Prediction]) -> dict[str, str]:
        """Gives the descriptions by image id, and counts the images that have none."""
        descriptions = {}
        for prediction in predictions:
            if "unreadable" in prediction:
                self.skips.add("unreadable image (its questions count as wrong)", prediction["unreadable"])
            else:
                descriptions[prediction["image_id"]] = prediction["description"]
        return descriptions

    def _questions_about(self, image_ids: Iterable[str]) -> list[Question]:
        questions = []
        for image_id in image_ids:
            questions += self._questions_by_image[image_id]
        return questions

    def _answer(self, descriptions: Mapping[str, str], how: str) -> dict[str, str]:
        """Asks the language model every question about the described images, and gives its answers by question id."""

        def messages(question: Question) -> Messages:
            return prompts.build_messages(descriptions[question.image_id], (), question.text, self._request)

        questions = self._questions_about(descriptions)
        requests = (
            (f"question {question.question_id} ({how})", functools.partial(messages, question))
            for question in questions
        )
        replies = self._llm.ask_all(requests, prompts.short_answer, _ANSWER_TOKENS, self.skips)
        answers = {}
        for reply, question in zip(
            progress(replies, f"Answering {how}", "questions", len(questions)), questions, strict=True
        ):
            if reply is not None:
                answers[question.question_id] = reply
        if not answers:
            self.skips.log()
            raise InputError("The language model answered no question.")
        return answers

    def _submission(self, questions: Sequence[Question], answers: Mapping[str, str]) -> list[dict[str, object]]:
        """Gives the answers in the layout that the benchmark's server takes."""
        id_key, answer_key = self._benchmark.submission_keys
        entries: list[dict[str, object]] = []
        for question in questions:
            answer = answers.get(question.question_id, "")
            if question.stemmed or self.config.eval.stem_answers:
                answer = _stem_as_okvqa(answer)
            keeps_text_ids = id_key == "questionId"  # GQA
            question_id = question.question_id if keeps_text_ids else json_id(question.question_id)
            entries.append({id_key: question_id, answer_key: answer})
        return entries


def _stem_as_okvqa(answer: str) -> str:
    """Stems plurals and -ing forms only, as OK-VQA's official answers have it."""
    return " ".join(stem(word) if word.endswith(("s", "ing")) else word for word in answer.split())


def _examples(
    predictions: Sequence[Prediction],
    questions: Sequence[Question],
    answers: Mapping[str, str],
    scores: Sequence[float],
) -> list[Example]:
    positions = {prediction["image_id"]: prediction["index"] for prediction in predictions}
    examples = []
    for question, score in zip(questions, scores, strict=True):
        if question.image_id in positions:
            outcome = f"{answers.get(question.question_id)} (truth: {question.answers[0]})"
            examples.append(Example(positions[question.image_id], score, lines=[question.text, outcome]))
    return examples
