"""One client for language and vision-language models, at any OpenAI-compatible endpoint."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from PIL import Image

from flexrel_jax.config.schema import LanguageModelConfig
from flexrel_jax.input_pipeline.formats.images import UnreadableImage
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import cache_root, write_atomically
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import map_ahead
from flexrel_jax.llm.endpoint import Endpoint, FailedRequest, Messages, NoAnswer, Reply
from flexrel_jax.pictures.pages import data_url

logger = logging.getLogger(__name__)

T = TypeVar("T")
Request = tuple[str, Callable[[], Messages]]  # a name for reports, and what to send, built when its turn comes

_IMAGE_SIDE = 512
_CACHE_VERSION = 2  # version 1 kept replies that were cut short, with nothing to mark them
_FAILURES_BEFORE_GIVING_UP = 8
_REPLIES_ON_TRIAL = 16  # a model none of whose first replies can be used is not asked the rest
_MORE_TOKENS = "Raise --max-tokens (eval.llm.max_tokens in a config), or turn the model's thinking off"


class _UnusableReply(NoAnswer):
    def __init__(self, problem: str, detail: str) -> None:
        super().__init__(f"unusable reply ({problem})", detail)


def user_message(text: str, images: Iterable[Image.Image] = (), side: int = _IMAGE_SIDE) -> dict[str, Any]:
    """Makes one turn of a chat, with any images before its text, shrunk to at most `side` pixels."""
    pictures = [{"type": "image_url", "image_url": {"url": data_url(image, side)}} for image in images]
    if not pictures:
        return {"role": "user", "content": text}
    return {"role": "user", "content": [*pictures, {"type": "text", "text": text}]}


class LanguageModel:
    """Sends chat requests to one model, and keeps its replies on disk so that a second run does not pay for them."""

    def __init__(self, config: LanguageModelConfig) -> None:
        self.config = config
        self._endpoint = Endpoint(config)
        self._needs_room = False  # whether it has run past a request's own limit, as a reasoning model always does

    def ask(self, messages: Messages, parse: Callable[[str], T], max_tokens: int, start_suffices: bool = False) -> T:
        """Sends one request and gives its parsed reply, or raises NoAnswer.

        Args:
            messages: The chat.
            parse: Reads a reply, which is given without the model's thoughts. It raises ValueError for one that is no
                use. Only replies that it accepts are cached.
            max_tokens: Enough for the answer alone. A reply that needs more is asked for again, with more room.
            start_suffices: Whether `parse` reads only the first words, so that a reply may be cut short after them.
        """
        key = [_CACHE_VERSION, self.config.endpoint, self.config.model, messages, max_tokens]
        name = hashlib.sha256(json.dumps(key).encode()).hexdigest()
        path = cache_root() / "replies" / name[:2] / f"{name}.txt"
        if path.exists():
            text = path.read_bytes().decode(errors="replace")
            if _accepts(parse, text):
                return parse(text)

        def is_enough(reply: Reply) -> bool:
            return not reply.cut_short or (start_suffices and _accepts(parse, reply.text))

        text = self._reply(messages, max_tokens, is_enough)
        try:
            result = parse(text)
        except ValueError as error:
            raise _UnusableReply(str(error), repr(self._endpoint.quoted(text))) from error
        write_atomically(path, text.encode())
        return result

    def ask_all(
        self,
        requests: Iterable[Request],
        parse: Callable[[str], T],
        max_tokens: int,
        skips: SkipReport,
        start_suffices: bool = False,
        has_answered: bool = False,
    ) -> Iterator[T | None]:
        """Sends several requests at once, as `ask` does, and yields their results in order.

        A failure yields None and is counted in `skips`. The work stops if many requests in a row get no reply, or if
        none of the first replies can be used. `has_answered` says that an earlier run has had usable ones.
        """

        def attempt(request: Request) -> tuple[str, T | NoAnswer]:
            name, build_messages = request
            try:
                return name, self.ask(build_messages(), parse, max_tokens, start_suffices)
            except UnreadableImage as error:
                return name, NoAnswer("unreadable image", str(error))
            except NoAnswer as error:
                return name, error

        threads = self.config.concurrency
        health = _Health(has_answered)
        for name, result in map_ahead(attempt, requests, 4 * threads, threads):
            if isinstance(result, NoAnswer):
                skips.add(result.cause, f"{name}: {result.detail}")
                health.note_failure(result)
                yield None
            else:
                health.note_answer()
                yield result

    def _reply(self, messages: Messages, max_tokens: int, is_enough: Callable[[Reply], bool]) -> str:
        """Asks within the request's own limit, which keeps a rambling model short, and then within the config's."""
        room = max(max_tokens, self.config.max_tokens)
        limits = [room] if self._needs_room or room == max_tokens else [max_tokens, room]
        for limit in limits:
            reply = self._endpoint.send(messages, limit)
            if is_enough(reply):
                if limit > max_tokens and not self._needs_room:
                    self._needs_room = True
                    logger.info("The language model ran past %d tokens, so its replies may take %d.", max_tokens, room)
                return reply.text
        said = repr(self._endpoint.quoted(reply.text)) if reply.text else "nothing"
        raise _UnusableReply("cut short", f"it said {said} in {room:,} tokens. {_MORE_TOKENS}")


def _accepts(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True


class _Health:
    """Follows the results of many requests, and stops the work when the rest would be wasted."""

    def __init__(self, has_answered: bool) -> None:
        self._has_answered = has_answered
        self._failures_in_a_row = 0
        self._unusable_replies = 0

    def note_answer(self) -> None:
        self._has_answered = True
        self._failures_in_a_row = 0

    def note_failure(self, failure: NoAnswer) -> None:
        if isinstance(failure, FailedRequest):
            self._failures_in_a_row += 1
        elif isinstance(failure, _UnusableReply):
            self._unusable_replies += 1
        if self._failures_in_a_row == _FAILURES_BEFORE_GIVING_UP:
            raise InputError(
                f"{self._failures_in_a_row} requests in a row failed. Run again to carry on. The last: {failure.detail}"
            )
        if self._unusable_replies == _REPLIES_ON_TRIAL and not self._has_answered:
            raise InputError(
                f"None of the language model's first {_REPLIES_ON_TRIAL} replies could be used, so the rest were not "
                f"asked for. The last was an {failure}."
            )
