"""Flickr30k Entities, read as whole phrases for each box and as anonymous captions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from etils import epath
from jaxtyping import Float

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.records import Style
from flexrel_jax.input_pipeline.sources.base import InMemorySource, SourceConfig
from flexrel_jax.input_pipeline.sources.flickr_files import read_boxes, read_ids, read_sentences
from flexrel_jax.input_pipeline.sources.phrase_captions import continued_phrases
from flexrel_jax.input_pipeline.sources.phrase_nouns import Noun, singular
from flexrel_jax.input_pipeline.sources.phrase_pieces import Piece, text_of
from flexrel_jax.input_pipeline.sources.phrase_regions import Box, Regions, chosen_texts
from flexrel_jax.input_pipeline.sources.phrase_relations import anonymous_sentence, find_relations
from flexrel_jax.input_pipeline.support.buckets import map_reads
from flexrel_jax.input_pipeline.support.errors import unknown_name
from flexrel_jax.input_pipeline.support.files import existing_folder, resolve_image
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

TEXT_KINDS = ("mentions", "phrases", "short", "sentences", "anonymous")
SPLITS = ("train", "val", "test")
MIN_FILL = 0.6  # the share of their union that a plural mention's boxes must cover


class RelatedPair(NamedTuple):
    """Two things of which a sentence says that one does something to the other."""

    box: Box  # the union of the two
    relations: frozenset[str]  # from all of the image's sentences: "riding", "sitting on"
    nouns: frozenset[str]  # every noun by which a sentence calls either thing, as one word in the singular


class FlickrEntities(InMemorySource):
    """Has one record for each image of a split, with the kinds of text that `annotations` names.

    Attributes:
        pairs: The related pairs of things, by image id.
    """

    def __init__(self, config: SourceConfig, skips: SkipReport) -> None:
        root = existing_folder(config.path, "Flickr30k Entities folder")
        image_folder = existing_folder(config.images or root / "flickr30k-images", "image folder")
        kinds = chosen_texts(config.annotations, TEXT_KINDS, "Flickr")
        if config.split not in SPLITS:
            raise unknown_name("Flickr split", config.split, SPLITS)
        image_ids = read_ids(root / f"{config.split}.txt")[: config.max_images or None]

        self.pairs: dict[str, list[RelatedPair]] = {}
        records = []
        images = map_reads(lambda image_id: _AnnotatedImage(root, image_id, skips), image_ids, root)
        images_read = progress(images, "Reading Flickr30k Entities", "images", len(image_ids))
        for image, image_id in zip(images_read, image_ids, strict=True):
            path = resolve_image(f"{image_id}.jpg", image_folder)
            record = image.regions(kinds).as_record(image_id, path, skips)
            if record.texts:
                records.append(record)
                self.pairs[image_id] = image.pairs()
            else:
                skips.add("image with no usable region", f"image {image_id}")
        super().__init__(f"Flickr30k Entities, {root} ({config.split})", records)


class _BoxedRelation(NamedTuple):
    entities: tuple[str, str]
    box: Box
    action: str
    caption: str


class _AnnotatedImage:
    """One image's sentences, and the box of each mention that has a usable one."""

    def __init__(self, root: epath.Path, image_id: str, skips: SkipReport) -> None:
        self._sentences = read_sentences(root / "Sentences" / f"{image_id}.txt")
        self._name = f"image {image_id}"
        self._skips = skips
        entity_boxes = read_boxes(root / "Annotations" / f"{image_id}.xml")
        self._nouns = [piece.noun for sentence in self._sentences for piece in sentence if piece.noun]
        self._boxes: dict[Noun, Box] = {}
        for noun in self._nouns:
            if noun.entity in entity_boxes:
                self._add_box(noun, entity_boxes[noun.entity])
        self._relations = self._find_relations()

    def _add_box(self, noun: Noun, boxes: Float[np.ndarray, "boxes 4"]) -> None:
        mention = f"{self._name}, '{' '.join(noun.words)}'"
        if len(boxes) > 1 and noun.is_being and not (noun.is_plural or noun.is_group):
            self._skips.add("mention of one being that has several boxes", mention)
        elif len(boxes) > 1 and filled_share(boxes) < MIN_FILL:
            self._skips.add("mention whose boxes lie far apart", mention)
        else:
            self._boxes[noun] = _union(boxes)

    def _find_relations(self) -> list[_BoxedRelation]:
        found = []
        for sentence in self._sentences:
            for relation in find_relations(sentence):
                subject, action, target = relation
                if subject in self._boxes and target in self._boxes and subject.entity != target.entity:
                    box = _union(np.array([self._boxes[subject], self._boxes[target]]))
                    found.append(_BoxedRelation((subject.entity, target.entity), box, action, relation.anonymous()))
        return found

    def regions(self, kinds: Sequence[str]) -> Regions:
        regions = Regions(kinds)
        for sentence in self._sentences:
            self._add_mentions(sentence, regions)
            regions.add("sentences", box_ops.WHOLE_IMAGE, [text_of(sentence)])
            regions.add("anonymous", box_ops.WHOLE_IMAGE, [anonymous_sentence(sentence)], Style.ANONYMOUS)
        for relation in self._relations:
            regions.add("anonymous", relation.box, [relation.caption], Style.ANONYMOUS)
        return regions

    def _add_mentions(self, sentence: list[Piece], regions: Regions) -> None:
        for position, piece in enumerate(sentence):
            noun = piece.noun
            if noun is None or noun not in self._boxes:
                continue
            if not noun.names_something:
                self._skips.add("mention that names nothing by itself", f"{self._name}, '{piece.text}'")
                continue
            box = self._boxes[noun]
            regions.add("mentions", box, [noun.standalone()])
            regions.add("short", box, noun.short_forms())
            regions.add("phrases", box, continued_phrases(sentence, position))

    def pairs(self) -> list[RelatedPair]:
        """Lists each related pair once, however many sentences relate it."""
        boxes = {relation.entities: relation.box for relation in self._relations}
        pairs = []
        for entities, box in boxes.items():
            actions = frozenset(relation.action for relation in self._relations if relation.entities == entities)
            heads = [noun.head for noun in self._nouns if noun.entity in entities and noun.names_something]
            nouns = frozenset(singular(head.split()[-1]) for head in heads)
            pairs.append(RelatedPair(box, actions, nouns))
        return pairs


def filled_share(boxes: Float[np.ndarray, "boxes 4"]) -> float:
    """Gives the share of the box around some boxes that they cover, counting an overlap once."""
    xs = np.unique(boxes[:, [0, 2]])
    ys = np.unique(boxes[:, [1, 3]])
    covered = np.zeros((len(ys) - 1, len(xs) - 1), bool)  # the cells between neighbouring edges
    for x0, y0, x1, y1 in boxes:
        covered |= np.outer((ys[:-1] >= y0) & (ys[1:] <= y1), (xs[:-1] >= x0) & (xs[1:] <= x1))
    areas = np.outer(np.diff(ys), np.diff(xs))
    return float(areas[covered].sum() / areas.sum()) if covered.any() else 0.0


def _union(boxes: Float[np.ndarray, "boxes 4"]) -> Box:
    return (*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
