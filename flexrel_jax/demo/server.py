"""The demo's JSON API, which docs/serving.md describes. No route takes a path or an address from the client."""

import contextlib
import dataclasses
import hashlib
import ipaddress
import logging
import threading
import urllib.parse
from typing import Annotated, Any, TypeVar

import cachetools
import flask
import numpy as np
import pydantic
import waitress
from etils import epath
from PIL import Image
from pydantic import Field
from werkzeug import exceptions

from flexrel_jax.api import Model
from flexrel_jax.inference.captions import Caption
from flexrel_jax.inference.inputs import as_boxes
from flexrel_jax.inference.search_index import Match, SearchIndex
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, decode_image, read_upright
from flexrel_jax.input_pipeline.support.errors import InputError, first_problem
from flexrel_jax.llm import questions
from flexrel_jax.llm.client import LanguageModel
from flexrel_jax.llm.endpoint import NoAnswer
from flexrel_jax.pictures.pages import data_url

MAX_UPLOAD_BYTES = 30_000_000
MAX_PIXELS = 64_000_000
MAX_BOXES = 64
_IMAGES_KEPT = 64
_KEPT_SIDE = 1600
_MATCH_PREVIEW_SIDE = 256
_DECODED_AT_ONCE = 2  # a large upload takes hundreds of megabytes until it is reduced
_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"

Box = tuple[float, float, float, float]
Text = Annotated[str, Field(max_length=2000)]


class _OnImage(pydantic.BaseModel, extra="forbid"):
    image: str  # the id that uploading gave


class _CaptionRequest(_OnImage):
    boxes: Annotated[list[Box], Field(max_length=MAX_BOXES)] | None = None
    length: int | None = None
    prefix: Text = ""
    exact: bool = False


class _AskRequest(_OnImage):
    question: Annotated[Text, Field(min_length=1)]
    history: Annotated[list[tuple[Text, Text]], Field(max_length=50)] = []


class _SimilarRequest(_OnImage):
    box: Box | None = None
    appearance: Annotated[float, Field(ge=-1, le=1)] = 0
    top: Annotated[int, Field(ge=1, le=48)] = 8


R = TypeVar("R", bound=_OnImage)


@dataclasses.dataclass
class _Upload:
    """An image that the server holds, so that later requests need only name it."""

    image: Image.Image  # reduced, to bound memory
    size: tuple[int, int]  # as uploaded: the frame of every box in the API
    description: str = ""  # written for the first question, and kept for the next

    @property
    def scale(self) -> np.ndarray:
        """The factors that take x0, y0, x1, y1 from the uploaded image to the reduced one."""
        return np.tile(np.divide(self.image.size, self.size), 2)

    def reduced(self, boxes: Any) -> np.ndarray:
        """Checks a request's boxes, and moves them onto the reduced image."""
        checked, _ = as_boxes(boxes, self.size)
        return checked * self.scale

    def as_json(self, captions: list[Caption]) -> dict[str, Any]:
        """Makes the reply for captions of the reduced image, with their boxes back in the uploaded image's pixels."""
        entries = []
        for caption in captions:
            box = (caption.box / self.scale).round(2).tolist()
            entries.append(dataclasses.asdict(caption) | {"box": box})
        return {"captions": entries}


def _match_as_json(match: Match) -> dict[str, Any]:
    try:
        preview = data_url(read_upright(match.image), _MATCH_PREVIEW_SIDE)
    except UnreadableImage:  # moved since it was indexed
        preview = None
    return {"name": epath.Path(match.image).name, "score": match.score, "preview": preview}


class Demo:
    """Answers the page's requests. Each public method but `warm_up` is the route of its name."""

    def __init__(self, model: Model, detector: str, index: SearchIndex | None, llm: LanguageModel | None) -> None:
        self._model = model
        self._detector = detector
        self._index = index
        self._llm = llm
        self._uploads: cachetools.LRUCache[str, _Upload] = cachetools.LRUCache(_IMAGES_KEPT)
        self._uploads_lock = threading.Lock()
        self._decoding = threading.Semaphore(_DECODED_AT_ONCE)

    def warm_up(self) -> None:
        """Compiles the shapes that the page's slider reaches."""
        for length in (1, 4, 16):
            for exact in (True, False):
                self._model.caption(Image.new("RGB", (8, 8)), length=length, exact=exact)

    def info(self) -> dict[str, Any]:
        limits = {"upload_bytes": MAX_UPLOAD_BYTES, "pixels": MAX_PIXELS, "boxes": MAX_BOXES}
        return {"can_ask": self._llm is not None, "can_search": self._index is not None, "limits": limits}

    def images(self) -> dict[str, Any]:
        content = flask.request.get_data()
        with self._decoding:
            image = decode_image(content, "The upload", apply_exif=True, max_pixels=MAX_PIXELS)
            width, height = image.size
            image.thumbnail((_KEPT_SIDE, _KEPT_SIDE))
        name = hashlib.sha256(content).hexdigest()[:32]
        with self._uploads_lock:
            self._uploads.setdefault(name, _Upload(image, (width, height)))
        return {"image": name, "width": width, "height": height, "preview": data_url(image)}

    def caption(self) -> dict[str, Any]:
        asked, upload = self._request(_CaptionRequest)
        options = asked.model_dump(include={"length", "prefix", "exact"})
        return upload.as_json(self._model.caption(upload.image, upload.reduced(asked.boxes), **options))

    def describe(self) -> dict[str, Any]:
        _, upload = self._request(_OnImage)
        return upload.as_json(self._model.describe(upload.image, detector=self._detector))

    def ask(self) -> dict[str, Any]:
        asked, upload = self._request(_AskRequest)
        if self._llm is None:
            raise InputError("Start the server with --endpoint and --llm to ask questions.")
        if not upload.description:
            upload.description = questions.describe_image(self._model, upload.image, detector=self._detector)
        messages = questions.build_messages(upload.description, asked.history, asked.question, questions.IN_A_SENTENCE)
        return {"answer": self._llm.ask(messages, questions.free_answer, questions.ANSWER_TOKENS)}

    def similar(self) -> dict[str, Any]:
        asked, upload = self._request(_SimilarRequest)
        if self._index is None:
            raise InputError("Start the server with --index to find similar images.")
        (box,) = upload.reduced(asked.box)
        relational = self._model.embed(upload.image, box)
        appearance = self._model.embed_appearance(upload.image, box)
        matches = self._index.search(relational, appearance, asked.appearance, asked.top)
        return {"matches": [_match_as_json(match) for match in matches]}

    def _request(self, schema: type[R]) -> tuple[R, _Upload]:
        """Checks the request's body against `schema`, and finds the image that it names."""
        try:
            asked = schema.model_validate_json(flask.request.get_data())
        except pydantic.ValidationError as error:
            raise InputError(f"{first_problem(error)}.") from error
        with self._uploads_lock:
            if asked.image not in self._uploads:
                raise exceptions.NotFound("The server does not hold that image. Upload it again.")
            return asked, self._uploads[asked.image]


def _is_loopback(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def create_app(demo: Demo, host: str = "127.0.0.1") -> flask.Flask:
    """Builds the web application. `host` is the address that it will listen on."""
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.add_url_rule("/api/info", view_func=demo.info)
    for route in (demo.images, demo.caption, demo.describe, demo.ask, demo.similar):
        app.add_url_rule(f"/api/{route.__name__}", view_func=route, methods=["POST"])

    @app.before_request
    def refuse_other_sites() -> None:
        """Stops a page elsewhere from posting to loopback, or from pointing its own name at it."""
        request = flask.request
        named_host = urllib.parse.urlsplit(request.host_url).hostname
        rebound = _is_loopback(host) and not _is_loopback(named_host)
        cross_origin = request.origin and request.origin.partition("://")[2] != request.host
        if rebound or cross_origin:
            raise exceptions.Forbidden("Requests from other sites are refused.")

    @app.after_request
    def load_nothing_from_elsewhere(response: flask.Response) -> flask.Response:
        response.headers.update({"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"})
        return response

    too_large = {"error": f"The upload is over the limit of {MAX_UPLOAD_BYTES // 10**6} MB."}
    app.register_error_handler(NoAnswer, lambda error: ({"error": f"The language model: {error}"}, 502))
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    app.register_error_handler(exceptions.RequestEntityTooLarge, lambda error: (too_large, 413))
    app.register_error_handler(exceptions.HTTPException, lambda error: ({"error": error.description}, error.code))
    return app


def serve(demo: Demo, host: str, port: int) -> None:
    """Serves the demo until the process is stopped, and prints its address once it is ready."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # waiting for the model is normal
    try:
        server: Any = waitress.create_server(
            create_app(demo, host), host=host, port=port, threads=8, max_request_body_size=4 * MAX_UPLOAD_BYTES
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
    demo.warm_up()
    host_in_url = f"[{host}]" if ":" in host else host
    bound_port = getattr(server, "effective_port", port)  # a server on several addresses has none
    print(f"Open http://{host_in_url}:{bound_port}/", flush=True)
    server.run()
