"""The demo's JSON API, which docs/serving.md describes. No route takes a path or an address from the client."""

from typing import Annotated, Any, TypeVar

import flask
import pydantic
from etils import epath
from PIL import Image
from pydantic import Field
from werkzeug import exceptions

from flexrel_jax import defaults
from flexrel_jax.api import Model
from flexrel_jax.demo.uploads import MAX_PIXELS, MAX_UPLOAD_BYTES, Upload, Uploads
from flexrel_jax.inference.search_index import Match, SearchIndex
from flexrel_jax.input_pipeline.formats.images import MAX_PIXELS as MAX_PIXELS_ON_DISK
from flexrel_jax.input_pipeline.formats.images import UnreadableImage, decode_reduced, read_image_file
from flexrel_jax.input_pipeline.support.errors import InputError, first_problem
from flexrel_jax.llm import questions
from flexrel_jax.llm.client import LanguageModel
from flexrel_jax.pictures.pages import data_url

SAMPLES = epath.Path(__file__).parent / "photos"
MAX_BOXES = 64
MAX_POLYGONS = 4000
_MATCH_PREVIEW_SIDE = 256
_PAGE_LENGTHS = (1, 2, 4, 8)

Box = tuple[float, float, float, float]
Text = Annotated[str, Field(max_length=2000)]
Polygons = Annotated[list[Annotated[list[float], Field(min_length=6)]], Field(min_length=1, max_length=MAX_POLYGONS)]


class _OnImage(pydantic.BaseModel, extra="forbid", allow_inf_nan=False):
    image: str  # the id that uploading gave


class _CaptionRequest(_OnImage):
    boxes: Annotated[list[Box], Field(max_length=MAX_BOXES)] | None = None
    mask: Polygons | None = None
    point: tuple[float, float] | None = None
    length: int | Annotated[list[int], Field(max_length=8)] | None = None
    prefix: Text = ""
    attribute: Text = ""
    exact: bool = False


class _FindRequest(_OnImage):
    text: Annotated[Text, Field(min_length=1)]


class _AskRequest(_OnImage):
    question: Annotated[Text, Field(min_length=1)]
    history: Annotated[list[tuple[Text, Text]], Field(max_length=50)] = []


class _SimilarRequest(_OnImage):
    box: Box | None = None
    mask: Polygons | None = None
    appearance: Annotated[float, Field(ge=-1, le=1)] = 0
    top: Annotated[int, Field(ge=1, le=48)] = 8


R = TypeVar("R", bound=_OnImage)


class Demo:
    """Answers the page's requests. Each public method but `warm_up` is the route of its name."""

    def __init__(
        self,
        model: Model,
        detector: str,
        index: SearchIndex | None,
        llm: LanguageModel | None,
        model_name: str = defaults.MODEL,
    ) -> None:
        """`model_name` is for the commands that the page shows."""
        self._model = model
        self._detector = detector
        self._index = index
        self._llm = llm
        self._model_name = model_name
        self._uploads = Uploads()

    def warm_up(self) -> None:
        """Compiles what the page asks for as it opens."""
        self._model.caption(Image.new("RGB", (8, 8)), length=_PAGE_LENGTHS, exact=True)

    def info(self) -> dict[str, Any]:
        return {
            "can_ask": self._llm is not None,
            "can_search": self._index is not None,
            "limits": {
                "upload_bytes": MAX_UPLOAD_BYTES,
                "pixels": MAX_PIXELS,
                "boxes": MAX_BOXES,
                "polygons": MAX_POLYGONS,
            },
            "samples": sorted(path.name for path in SAMPLES.glob("*.jpg")),
            "attributes": list(defaults.ATTRIBUTE_PREFIXES),
            "model": "" if self._model_name == defaults.MODEL else self._model_name,
            "detector": "" if self._detector == defaults.DETECTOR else self._detector,
        }

    def images(self) -> dict[str, Any]:
        upload = self._uploads.add(flask.request.get_data())
        width, height = upload.size
        return {"image": upload.name, "width": width, "height": height, "preview": data_url(upload.image)}

    def caption(self) -> dict[str, Any]:
        asked, upload = self._request(_CaptionRequest)
        if sum(given is not None for given in (asked.boxes, asked.mask, asked.point)) > 1:
            raise InputError("Give only one of boxes, mask and point.")
        captions = self._model.caption(
            upload.image,
            None if asked.point else upload.regions(asked.mask or asked.boxes),
            points=upload.point(asked.point) if asked.point else None,
            detector=self._detector,
            length=asked.length,
            prefix=asked.prefix,
            attribute=asked.attribute or (),
            exact=asked.exact,
        )
        return upload.as_json(captions)

    def find(self) -> dict[str, Any]:
        asked, upload = self._request(_FindRequest)
        return upload.as_json(self._model.find(upload.image, asked.text, detector=self._detector))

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
        (region,) = upload.regions(asked.mask or asked.box)
        relational = self._model.embed(upload.image, region)
        appearance = self._model.embed_appearance(upload.image, region)
        itself = self._index.path_of(upload.file_bytes, upload.sha256)
        matches = self._index.search(relational, appearance, asked.appearance, asked.top, exclude=itself)
        return {"matches": [_match_as_json(match) for match in matches]}

    def _request(self, schema: type[R]) -> tuple[R, Upload]:
        """Checks the request's body against `schema`, and finds the image that it names."""
        try:
            asked = schema.model_validate_json(flask.request.get_data())
        except pydantic.ValidationError as error:
            raise InputError(f"{first_problem(error)}.") from error
        upload = self._uploads.get(asked.image)
        if upload is None:
            raise exceptions.NotFound("The server does not hold that image. Upload it again.")
        return asked, upload


def _match_as_json(match: Match) -> dict[str, Any]:
    return {"name": epath.Path(match.image).name, "score": match.score, "box": match.box, "preview": _preview(match)}


def _preview(match: Match) -> str | None:
    """A small picture of the image or region, or None if its file has been moved."""
    longest = _MATCH_PREVIEW_SIDE * (4 if match.box else 1)
    try:
        image, (width, _) = decode_reduced(read_image_file(match.image), match.image, longest, MAX_PIXELS_ON_DISK)
    except UnreadableImage:
        return None
    if match.box:
        x0, y0, x1, y1 = (int(value * image.width / width) for value in match.box)
        image = image.crop((x0, y0, max(x1, x0 + 1), max(y1, y0 + 1)))
    return data_url(image, _MATCH_PREVIEW_SIDE)
