"""Answers a benchmark's questions from descriptions, beside a baseline that sees only the question."""

import functools
from collections.abc import Mapping, Sequence

from flexrel_jax.evaluation.metrics.vqa import stem
from flexrel_jax.evaluation.scoring.answer_scores import mean_by_image, question_scores
from flexrel_jax.evaluation.subject import Subject
from flexrel_jax.evaluation.tasks.base import Example, NotApplicable, Prediction, Scores, Task, json_id
from flexrel_jax.input_pipeline.formats.images import UnreadableImage
from flexrel_jax.input_pipeline.records import Record
from flexrel_jax.input_pipeline.sources.questions import BENCHMARKS, Question, QuestionSource
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.llm import questions as prompts
from flexrel_jax.llm.client import LanguageModel
from flexrel_jax.models.flexrel import Scene

_PAPER = {"vqav2": 0.656, "gqa": 0.488, "okvqa": 0.521, "vizwiz": 0.418, "msrvtt_qa": 0.250, "msvd_qa": 0.395}
_ANSWER_TOKENS = 12


class QuestionAnswering(Task):
    needs_scene = False

    def set_up(self) -> None:
        if not isinstance(self.source, QuestionSource):
            raise NotApplicable(f"data.eval.kind must be one of {', '.join(BENCHMARKS)}")
        self._benchmark, self._by_image = self.source.benchmark, self.source.questions
        self._llm, kind = LanguageModel(self.config.eval.llm), self.config.data.eval.kind
        self._request = prompts.ONE_WORD_OR_UNANSWERABLE if kind == "vizwiz" else prompts.ONE_WORD
        self.published = {"accuracy": f"FlexCap, {self._benchmark.title}, with a large language model: {_PAPER[kind]}"}
        self.protocol = (
            f"{self._benchmark.title} by {'exact match' if self._benchmark.exact_match else 'VQA accuracy'}. "
            f"{self.config.eval.llm.model} answers from captions of up to {self.config.eval.question_boxes} boxes, "
            "made without the question. A question that gets no answer counts as wrong."
        )

    def settings(self) -> object:
        return self.config.eval.question_boxes, self.config.eval.detector

    def predict(self, subject: Subject, scene: Scene, records: Sequence[Record]) -> list[Prediction | None]:
        predictions: list[Prediction | None] = []
        for record in records:
            try:
                options = self.config.eval.question_boxes, self.config.eval.detector
                predictions.append({"description": prompts.describe_file(subject.model, str(record.image), *options)})
            except UnreadableImage as error:
                predictions.append({"unreadable": str(error)})
        return predictions

    def _answer(self, descriptions: Mapping[str, str], doing: str) -> dict[str, str]:
        asked = [question for image_id in descriptions for question in self._by_image[image_id]]
        requests = (
            (
                f"question {q.question_id} ({doing})",
                functools.partial(prompts.build_messages, descriptions[q.image_id], (), q.text, self._request),
            )
            for q in asked
        )
        replies = self._llm.ask_all(requests, prompts.short_answer, _ANSWER_TOKENS, self.skips)
        pairs = zip(progress(replies, f"Answering {doing}", "questions", len(asked)), asked, strict=True)
        answers = {question.question_id: reply for reply, question in pairs if reply is not None}
        if not answers:
            self.skips.log()
            raise InputError("The language model answered no question.")
        return answers

    def score(self, subject: Subject, predictions: Sequence[Prediction]) -> Scores:
        for error in (p["unreadable"] for p in predictions if "unreadable" in p):
            self.skips.add("unreadable image (its questions count as wrong)", error)
        ours = self._answer(
            {p["image_id"]: p["description"] for p in predictions if "description" in p}, "from captions"
        )
        blind = self._answer(dict.fromkeys(self._by_image, ""), "from the question alone")
        questions = [question for own in self._by_image.values() for question in own]
        files = {"submission.json": self._submission(questions, ours)}
        files["submission_question_only.json"] = self._submission(questions, blind)
        if not (known := [question for question in questions if question.answers]):
            return Scores({}, files=files)

        scores = {
            name: question_scores(known, answers, self._benchmark.exact_match, self.config.eval.stem_answers)
            for name, answers in (("accuracy", ours), ("accuracy_question_only", blind))
        }
        positions = {p["image_id"]: p["index"] for p in predictions}
        examples = [
            Example(positions[q.image_id], score, lines=[q.text, f"{ours.get(q.question_id)} (truth: {q.answers[0]})"])
            for q, score in zip(known, scores["accuracy"], strict=True)
            if q.image_id in positions
        ]
        return Scores(mean_by_image(known, scores), examples, files=files)

    def _submission(self, questions: Sequence[Question], answers: Mapping[str, str]) -> list[dict[str, object]]:
        id_key, answer_key = self._benchmark.submission_keys
        entries: list[dict[str, object]] = []
        for question in questions:
            answer, name = answers.get(question.question_id, ""), question.question_id
            if question.stemmed or self.config.eval.stem_answers:  # OK-VQA stems plurals and -ing forms
                answer = " ".join(stem(word) if word.endswith(("s", "ing")) else word for word in answer.split())
            entries.append({id_key: name if id_key == "questionId" else json_id(name), answer_key: answer})
        return entries
