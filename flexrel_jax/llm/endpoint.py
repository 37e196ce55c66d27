"""Sends one chat request to an OpenAI-compatible endpoint, in a form that its model accepts and within a time limit."""

import asyncio
import functools
import os
import threading
import urllib.parse
from typing import Any, NamedTuple

import httpx2
import openai
import pydantic

from flexrel_jax.config.schema import LanguageModelConfig
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.llm.replies import without_thoughts

Messages = list[dict[str, Any]]

KEY_VARIABLE = "OPENAI_API_KEY"
_QUOTED_CHARACTERS = 200


class NoAnswer(InputError):
    """One request failed, or its reply could not be used. `cause` is the same for failures of a kind."""

    def __init__(self, cause: str, detail: str) -> None:
        super().__init__(f"{cause}: {detail}")
        self.cause = cause
        self.detail = detail


class FailedRequest(NoAnswer):
    """The endpoint gave no reply at all. Many of these in a row mean that it is down."""

    def __init__(self, detail: str) -> None:
        super().__init__("failed request", detail)


class _Refused(FailedRequest):
    """The endpoint called the request malformed, so it may take it in another dialect."""


class Reply(NamedTuple):
    text: str  # without the model's thoughts
    cut_short: bool  # by the token limit, or by the server's filter


class _Dialect(NamedTuple):
    """The options that a kind of model accepts."""

    limit_name: str
    sampling: dict[str, Any]


_DIALECTS = (
    _Dialect("max_tokens", {"temperature": 0}),  # the only limit that many servers know
    _Dialect("max_completion_tokens", {"temperature": 0}),
    _Dialect("max_completion_tokens", {}),  # most reasoning models refuse a temperature too
)


class _ContentPart(pydantic.BaseModel):
    type: str
    text: str = ""


class _Message(pydantic.BaseModel):
    content: str | list[_ContentPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(part.text for part in self.content if part.type == "text")
        return self.content or ""


class _Choice(pydantic.BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(pydantic.BaseModel):
    choices: list[_Choice] = pydantic.Field(min_length=1)


class _DeadlineClient(openai.DefaultAsyncHttpxClient):
    """Limits the time of a whole attempt. The library's own time-out starts again with every byte that arrives."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._seconds = seconds

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            async with asyncio.timeout(self._seconds):
                return await super().send(request, **options)
        except TimeoutError as error:
            raise httpx2.ReadTimeout("The reply took too long.", request=request) from error


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Starts the loop that all requests run on. Only an asynchronous request can be stopped while its reply arrives."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="flexrel-llm", daemon=True).start()
    return loop


class Endpoint:
    """One model at one address. Safe to share between threads."""

    def __init__(self, config: LanguageModelConfig) -> None:
        if urllib.parse.urlsplit(config.endpoint).scheme not in ("http", "https") or not config.model:
            raise InputError("A language model needs an endpoint, such as http://127.0.0.1:8000/v1, and a model name.")
        self._config = config
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._dialects: tuple[_Dialect, ...] = _DIALECTS  # those that the model may accept
        self._client = openai.AsyncOpenAI(
            base_url=config.endpoint,
            api_key=self._key or "none",
            timeout=config.timeout,
            max_retries=config.retries,
            http_client=_DeadlineClient(config.timeout),
        )

    def send(self, messages: Messages, max_tokens: int) -> Reply:
        """Gives the model's reply, or raises FailedRequest. The first dialect that works is used from then on."""
        refusals = []
        for dialect in self._dialects:
            try:
                reply = self._send_in(dialect, messages, max_tokens)
            except _Refused as refusal:
                refusals.append(refusal.detail)
            else:
                self._dialects = (dialect,)
                return reply
        raise FailedRequest("; then ".join(dict.fromkeys(refusals)))

    def quoted(self, text: str) -> str:
        """Makes a server's text fit for a message: one short line, without the key."""
        safe = text.replace(self._key, "***") if self._key else text
        return " ".join(safe.split())[:_QUOTED_CHARACTERS]

    async def _post(self, request: dict[str, Any]) -> bytes:
        response = await self._client.chat.completions.with_raw_response.create(**request)
        return response.content

    def _send_in(self, dialect: _Dialect, messages: Messages, max_tokens: int) -> Reply:
        request: dict[str, Any] = {"model": self._config.model, "messages": messages, dialect.limit_name: max_tokens}
        try:
            response = asyncio.run_coroutine_threadsafe(self._post(request | dialect.sampling), _event_loop()).result()
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise InputError(f"The endpoint refused the key ({error.status_code}). Set {KEY_VARIABLE}.") from None
        except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
            raise _Refused(self.quoted(str(error))) from None
        except openai.APITimeoutError:
            raise FailedRequest(f"no whole reply within the time-out of {self._config.timeout:g} s") from None
        except (openai.OpenAIError, ValueError) as error:
            raise FailedRequest(self.quoted(str(error))) from None
        try:
            choice = _Completion.model_validate_json(response).choices[0]
        except pydantic.ValidationError:
            raise FailedRequest("the response is not a chat completion") from None
        cut_short = choice.finish_reason in ("length", "max_tokens", "content_filter")
        return Reply(without_thoughts(choice.message.text), cut_short)
