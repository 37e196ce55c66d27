"""One client for language and vision-language models, at any OpenAI-compatible endpoint."""

import hashlib
import json
import os
import urllib.parse
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import openai
from PIL import Image

from flexrel_jax.config.schema import LanguageModelConfig
from flexrel_jax.input_pipeline.formats.images import UnreadableImage
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import cache_root, write_atomically
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.support.streams import map_ahead
from flexrel_jax.pictures.pages import data_url

T = TypeVar("T")
Messages = list[dict[str, Any]]
Request = tuple[str, Callable[[], Messages]]  # a name for reports, and what to send, built when its turn comes

KEY_VARIABLE = "OPENAI_API_KEY"
_IMAGE_SIDE = 512
_FAILURES_BEFORE_GIVING_UP = 8
_QUOTED_CHARACTERS = 200


class NoAnswer(InputError):
    """One request failed, or its reply could not be used. `cause` is the same for failures of a kind."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(f"{cause}: {detail}")
        self.cause = cause
        self.detail = detail


class _FailedRequest(NoAnswer):
    """The endpoint gave no reply at all. Many of these in a row mean that it is down."""

    def __init__(self, detail: str) -> None:
        super().__init__("failed request", detail)


def user_message(text: str, images: Iterable[Image.Image] = ()) -> dict[str, Any]:
    """Makes one turn of a chat, with any images before its text."""
    pictures = [{"type": "image_url", "image_url": {"url": data_url(image, _IMAGE_SIDE)}} for image in images]
    if not pictures:
        return {"role": "user", "content": text}
    return {"role": "user", "content": [*pictures, {"type": "text", "text": text}]}


class LanguageModel:
    """Sends chat requests to one model, and keeps its replies on disk so that a second run does not pay for them."""

    def __init__(self, config: LanguageModelConfig) -> None:
        if urllib.parse.urlsplit(config.endpoint).scheme not in ("http", "https") or not config.model:
            raise InputError("A language model needs an endpoint, such as http://127.0.0.1:8000/v1, and a model name.")
        self.config = config
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client = openai.OpenAI(
            base_url=config.endpoint, api_key=self._key or "none", timeout=config.timeout, max_retries=config.retries
        )

    def ask(self, messages: Messages, parse: Callable[[str], T], max_tokens: int) -> T:
        """Sends one request and gives its parsed reply, or raises NoAnswer.

        `parse` raises ValueError for a reply that is no use. Only replies that it accepts are cached.
        """
        request: dict[str, Any] = {"model": self.config.model, "messages": messages, "max_tokens": max_tokens}
        name = hashlib.sha256(json.dumps([self.config.endpoint, request]).encode()).hexdigest()
        path = cache_root() / "replies" / name[:2] / f"{name}.txt"
        cached = path.exists()
        reply = path.read_bytes().decode() if cached else self._send(request)
        try:
            result = parse(reply)
        except ValueError as error:
            quoted = repr(self._without_key(reply)[:_QUOTED_CHARACTERS])
            raise NoAnswer(f"unusable reply ({error})", quoted) from error
        if not cached:
            write_atomically(path, reply.encode(errors="replace"))
        return result

    def ask_all(
        self, requests: Iterable[Request], parse: Callable[[str], T], max_tokens: int, skips: SkipReport
    ) -> Iterator[T | None]:
        """Sends several requests at once, and yields their results in order.

        A failure yields None and is counted in `skips`. If many requests in a row get no reply, the work stops.
        """

        def attempt(request: Request) -> tuple[str, T | NoAnswer]:
            name, build_messages = request
            try:
                return name, self.ask(build_messages(), parse, max_tokens)
            except UnreadableImage as error:
                return name, NoAnswer("unreadable image", str(error))
            except NoAnswer as error:
                return name, error

        threads = self.config.concurrency
        failures_in_a_row = 0
        for name, result in map_ahead(attempt, requests, 4 * threads, threads):
            if not isinstance(result, NoAnswer):
                failures_in_a_row = 0
                yield result
                continue
            skips.add(result.cause, f"{name}: {result.detail}")
            if isinstance(result, _FailedRequest):
                failures_in_a_row += 1
            if failures_in_a_row == _FAILURES_BEFORE_GIVING_UP:
                raise InputError(
                    f"{failures_in_a_row} requests in a row failed. Run again to carry on. The last: {result.detail}"
                )
            yield None

    def _send(self, request: dict[str, Any]) -> str:
        try:
            response = self._client.chat.completions.create(**request, temperature=0)
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise InputError(f"The endpoint refused the key ({error.status_code}). Set {KEY_VARIABLE}.") from None
        except (openai.OpenAIError, ValueError) as error:
            one_line = " ".join(self._without_key(str(error)).split())
            raise _FailedRequest(one_line[:_QUOTED_CHARACTERS]) from None
        try:
            return str(response.choices[0].message.content or "")
        except (AttributeError, IndexError, TypeError):
            raise _FailedRequest("the response is not a chat completion") from None

    def _without_key(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text
