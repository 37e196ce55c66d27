"""Grows whole-image class labels into model-labelled captions of several lengths, in a backbone's own words.

python -m flexrel_jax.curation.grow_labels LABELS.jsonl CAPTIONS.jsonl

A model that sees only "teapot" for a teapot has nothing to say of one in eight words, and falls back on the people
and dogs that its long captions were about.
"""

import argparse
import re
from collections.abc import Iterable

from flexrel_jax import defaults
from flexrel_jax.curation.anonymize import CaptionFile
from flexrel_jax.distributed.environment import prepare_environment
from flexrel_jax.inference.backbone_answers import BackboneDialogue
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.catalogue import open_source
from flexrel_jax.input_pipeline.sources.phrase_captions import continued_phrases
from flexrel_jax.input_pipeline.sources.phrase_chunker import parse_caption
from flexrel_jax.input_pipeline.sources.phrase_nouns import with_article
from flexrel_jax.input_pipeline.sources.phrase_words import PREPOSITIONS
from flexrel_jax.input_pipeline.support.files import as_path
from flexrel_jax.input_pipeline.support.progress import progress
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.storage.any_model import read_starting_model

REQUEST = "Write a short caption for this photo."
_MAX_TOKENS = 18
_IDLE_IS = re.compile(rf" is (?=(\w+ing|placed|{'|'.join(sorted(PREPOSITIONS))}) )")  # "a bee is on a flower"
_ABOUT_THE_PICTURE = re.compile(r'\b(image|photo|picture|foreground|focus|shown|seen)\b|"')


def captions_of(label: str, sentences: Iterable[str]) -> list[str]:
    """Lists the label as a caption, and the whole phrases about it in some sentences that may have been cut short."""
    captions: list[str] = []
    for sentence in sentences:
        finished, full_stop, _ = sentence.lower().partition(".")
        pieces = parse_caption(_IDLE_IS.sub(" ", finished))
        for position, piece in enumerate(pieces):
            if piece.noun and piece.noun.words[-1] == label.split()[-1]:
                phrases = [piece.noun.standalone(), *piece.noun.short_forms(), *continued_phrases(pieces, position)]
                captions += [phrase for phrase in phrases if full_stop or not finished.endswith(phrase.split()[-1])]
                break
    about_the_thing = [caption for caption in captions if not _ABOUT_THE_PICTURE.search(caption)]
    return list(dict.fromkeys([label, with_article(label), *about_the_thing]))


def grow_labels(labels: str, output: str, backbone: str = defaults.BACKBONE) -> None:
    """Writes a regions file with each image's first label and its captions. A second run carries on."""
    skips = SkipReport()
    source = open_source(SourceConfig(kind="regions", path=labels), skips)
    file = CaptionFile(as_path(output), backbone)
    dialogue = BackboneDialogue(read_starting_model(backbone), open_image(source[0]))
    for record in progress(source, "Captioning", "images"):
        if str(record.image) in file.done:
            continue
        label = record.texts[0]
        dialogue.look_at(open_image(record))
        # Started with the label it names the right thing. Left free it gives more adjectives, if it names that thing.
        starts = (with_article(label).capitalize(), "")
        sentences = [dialogue.reply(REQUEST, _MAX_TOKENS, start) for start in starts]
        file.add_texts(str(record.image), label, captions_of(label, sentences))
    skips.log()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labels", help="a regions file with one label for each image")
    parser.add_argument("output", help="the regions file to write")
    prepare_environment()
    grow_labels(**vars(parser.parse_args()))
