"""Whole phrases for COCO's object boxes, cut from the captions that its annotators wrote for whole images."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.sources import phrase_words as lexicon
from flexrel_jax.input_pipeline.sources.base import InMemorySource, Source, SourceConfig
from flexrel_jax.input_pipeline.sources.coco import read_coco
from flexrel_jax.input_pipeline.sources.phrase_captions import continued_phrases
from flexrel_jax.input_pipeline.sources.phrase_chunker import parse_caption
from flexrel_jax.input_pipeline.sources.phrase_nouns import Noun, naming_words, with_article
from flexrel_jax.input_pipeline.sources.phrase_regions import Box, Regions, chosen_texts
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport

TEXT_KINDS = ("instances", "captions", "phrases", "names")
DOMINANCE = 4.0  # a caption's "a dog" is the largest dog only if that has this many times the area of the next
MAX_NOUN_WORDS = 7  # a longer noun phrase is more often two that ran together

_SYNONYMS = {
    "person": "man,woman,boy,girl,child,kid,guy,lady,baby,toddler,teenager,gentleman,player,skier,surfer,skater,"
    "skateboarder,snowboarder,chef",
    "airplane": "plane,jet,jetliner,airliner,aircraft,biplane",
    "baseball bat": "bat",
    "baseball glove": "glove,mitt",
    "bicycle": "bike",
    "bird": "duck,seagull,pigeon,parrot,owl,goose,swan",
    "boat": "sailboat,ship,canoe,kayak",
    "car": "taxi,suv",
    "cat": "kitten,kitty",
    "cell phone": "phone,cellphone,smartphone",
    "couch": "sofa",
    "cow": "bull,calf",
    "cup": "mug",
    "dining table": "table",
    "dog": "puppy",
    "donut": "doughnut",
    "fire hydrant": "hydrant",
    "hair drier": "hair dryer,blow dryer",
    "handbag": "purse",
    "horse": "pony",
    "hot dog": "hotdog",
    "laptop": "laptop computer,lap top",
    "microwave": "microwave oven",
    "motorcycle": "motorbike,motor bike,dirt bike,motor cycle,scooter,moped",
    "oven": "stove",
    "potted plant": "plant",
    "refrigerator": "fridge",
    "remote": "remote control,controller",
    "sandwich": "burger,hamburger",
    "sheep": "lamb",
    "skateboard": "skate board",
    "snowboard": "snow board",
    "sports ball": "ball",
    "surfboard": "surf board",
    "teddy bear": "stuffed bear",
    "tennis racket": "racket,racquet",
    "tie": "necktie",
    "toothbrush": "tooth brush",
    "traffic light": "stoplight,stop light,traffic signal",
    "train": "locomotive",
    "tv": "television,monitor",
}
_CLASS_OF_SYNONYM = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms.split(",")}
_NOT_THEIR_LAST_WORD = ("train car", "subway car", "toilet bowl", "power plant")
_UNCOUNTED_NAMES = {"skis": "a pair of skis", "scissors": "a pair of scissors", "broccoli": "some broccoli"}


def read_coco_phrases(config: SourceConfig, skips: SkipReport) -> Source:
    """Reads COCO's labels and whole-image captions, and gives every labelled box captions of its own."""
    kinds = chosen_texts(config.annotations, TEXT_KINDS, "COCO phrase")
    coco = read_coco(dataclasses.replace(config, annotations=("instances", "captions")), skips)
    classes = _CLASS_OF_SYNONYM | {name: name for name in coco.class_names}
    records = []
    for record in progress(coco, "Cutting phrases from COCO's captions", "images"):
        with_phrases = _regions(record, classes, kinds).as_record(record.image_id, record.image, skips)
        if with_phrases.texts:
            records.append(dataclasses.replace(with_phrases, apply_exif=record.apply_exif))
        else:
            skips.add("image with no usable region", f"image {record.image_id}")
    return InMemorySource(f"phrases of {coco.name}", records, coco.class_names)


def _regions(record: Record, classes: dict[str, str], kinds: Sequence[str]) -> Regions:
    labels = record.of_style(Style.LABEL)
    labelled_boxes = [(tuple(box), name) for box, name in zip(labels.boxes.tolist(), labels.texts, strict=True)]
    captions = record.of_style(Style.CAPTION).texts
    phrases = _phrases_by_box(captions, classes, _main_boxes(labels))

    regions = Regions(kinds)
    regions.add("captions", box_ops.WHOLE_IMAGE, captions)
    for box, name in labelled_boxes:
        regions.add("instances", box, [name], Style.LABEL)
        if box in phrases:
            regions.add("phrases", box, phrases[box])
        else:
            regions.add("names", box, [name, _UNCOUNTED_NAMES.get(name) or with_article(name)])
    return regions


def _main_boxes(labels: Record) -> dict[str, Box]:
    """Finds, for each class, the box that a caption's singular noun must mean: the only one, or by far the largest."""
    main_boxes = {}
    for name in set(labels.texts):
        boxes = labels.boxes[np.array(labels.texts) == name]
        areas = box_ops.area(boxes)
        if len(boxes) == 1 or areas.max() >= DOMINANCE * np.sort(areas)[-2]:
            main_boxes[name] = tuple(boxes[areas.argmax()].tolist())
    return main_boxes


def _phrases_by_box(
    captions: Sequence[str], classes: dict[str, str], main_boxes: dict[str, Box]
) -> dict[Box, list[str]]:
    phrases: dict[Box, list[str]] = collections.defaultdict(list)
    for caption in captions:
        sentence = parse_caption(caption)
        named = [_class_of(piece.noun, classes) if piece.noun else "" for piece in sentence]
        for position, name in enumerate(named):
            noun = sentence[position].noun
            # Of "a man and a woman", either may be the one large person.
            if noun and name in main_boxes and named.count(name) == 1 and _is_one_thing(noun):
                texts = [noun.standalone(), *noun.short_forms(), *continued_phrases(sentence, position)]
                phrases[main_boxes[name]] += texts
    return phrases


def _class_of(noun: Noun, classes: dict[str, str]) -> str:
    """Names the class of a noun phrase by its last words, so that "a hot dog" is no dog. It is "" if there is none."""
    words = naming_words(noun.words)
    last_two = " ".join(words[-2:])
    if last_two in _NOT_THEIR_LAST_WORD or set(words) <= lexicon.COLOURS:
        return ""
    return classes.get(last_two) or classes.get(words[-1], "")


def _is_one_thing(noun: Noun) -> bool:
    """Tells whether a noun phrase is whole, and names a single thing. A pair of scissors is one."""
    if len(noun.words) > MAX_NOUN_WORDS or not noun.names_something:
        return False
    if noun.head in _UNCOUNTED_NAMES:
        return noun.words[0] not in lexicon.PLURAL_DETERMINERS
    return not (noun.is_plural or noun.is_group)
