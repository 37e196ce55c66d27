"""The files of Flickr30k Entities: sentences with marked mentions, and the boxes of what they mention."""

import collections
import re
from xml.etree import ElementTree

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.formats.tables import text_lines, word_list
from flexrel_jax.input_pipeline.sources import phrase_words as lexicon
from flexrel_jax.input_pipeline.sources.phrase_nouns import Kind, Noun, kind_of_word
from flexrel_jax.input_pipeline.sources.phrase_pieces import Piece, is_action_of, noun_piece, tag_words
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import read_bytes

_MENTION = re.compile(r"\[/en#(?P<entity>\d+)/(?P<types>\S+) (?P<words>[^\]\s][^\]]*)\]")
_KINDS = {
    "people": Kind.PERSON,
    "animals": Kind.ANIMAL,
    "clothing": Kind.CLOTHING,
    "bodyparts": Kind.BODY_PART,
    "vehicles": Kind.VEHICLE,
    "instruments": Kind.INSTRUMENT,
    "scene": Kind.PLACE,
    "other": Kind.OBJECT,
}
_STRAY_ENDINGS = lexicon.ADVERBS - {"back"} | {"open", "outside", "inside", "close", "full"}


def read_ids(path: epath.Path) -> list[str]:
    """Reads a split's image ids, in order."""
    return word_list(_existing(path))


def _existing(path: epath.Path) -> epath.Path:
    if not path.exists():
        raise InputError(f"{path}: cannot be read: there is no such file.")
    return path


def read_sentences(path: epath.Path) -> list[list[Piece]]:
    """Reads an image's sentences, in lower case and without their full stops."""
    lines = [line.lower().strip().rstrip(". !") for line in text_lines(_existing(path))]
    return [parse_sentence(line) for line in lines if line]


def parse_sentence(line: str) -> list[Piece]:
    """Splits a line such as "[/en#19/people a girl] runs" into its mentions and its other words."""
    pieces = []
    between: list[str] = []
    position = 0
    for match in _MENTION.finditer(line):
        between += line[position : match.start()].split()
        words = match["words"].split()
        length = _noun_length(words, match["types"])
        noun = Noun(tuple(words[:length]), _kind(match["types"], words[length - 1]), match["entity"])
        pieces += [*tag_words(between), noun_piece(noun)]
        between = words[length:]
        position = match.end()
    return pieces + tag_words(between + line[position:].split())


def _noun_length(words: list[str], types: str) -> int:
    """Counts a mention's words, without one that the dataset's chunker took in by mistake: "two dogs race"."""
    if len(words) == 1 or words[-2] in lexicon.DETERMINERS or words[-2] in lexicon.ADJECTIVES:
        return len(words)
    ends_in_a_verb = types.startswith(("people", "animals")) and is_action_of(words[-2], words[-1])
    return len(words) - 1 if ends_in_a_verb or words[-1] in _STRAY_ENDINGS else len(words)


def _kind(types: str, last_word: str) -> Kind | None:
    kind = _KINDS.get(types.split("/")[0])
    return kind_of_word(last_word) if kind == Kind.OBJECT and last_word in lexicon.PEOPLE else kind


def read_boxes(path: epath.Path) -> dict[str, Float[np.ndarray, "boxes 4"]]:
    """Reads the boxes of each entity that has some, as fractions of the size that the file gives."""
    try:
        root = ElementTree.fromstring(read_bytes(path))
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not valid XML: {error}.") from error
    width = _number(path, root, "size/width")
    height = _number(path, root, "size/height")
    if not (width > 0 and height > 0):
        raise InputError(f"{path}: gives the image's size as {width:g} x {height:g}.")

    pixel_boxes = collections.defaultdict(list)
    for element in root.iterfind("object[bndbox]"):
        x0, y0, x1, y1 = (_number(path, element, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax"))
        for name in element.iterfind("name"):
            # Pixels are counted from 1, and the last one is inside the box.
            pixel_boxes[(name.text or "").strip()].append((x0 - 1, y0 - 1, x1, y1))
    return {entity: box_ops.normalise(boxes, width, height) for entity, boxes in pixel_boxes.items()}


def _number(path: epath.Path, parent: ElementTree.Element, name: str) -> float:
    try:
        return float(parent.findtext(name, ""))
    except ValueError as error:
        raise InputError(f"{path}: has no number for {name}.") from error
