"""VQA accuracy, as the official evaluation computes it, and exact match."""

import functools
import re
from collections.abc import Sequence

import snowballstemmer

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_NUMBERS = {"none": "0"} | {
    word: str(digit)
    for digit, word in enumerate(re.split(" ", "zero one two three four five six seven eight nine ten"))
}
_ARTICLES = ("a", "an", "the")
# The stems that take each ending. "im", "its", "shes" and the like are not restored by the reference.
_ENDINGS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were wo would",
    "'ve": "could might must should would not they we what where who you",
    "'s": "he how somebody someone that there what when where who why",
    "'d": "he how it someone something there they where who you",
    "'ll": "how it somebody someone something they what who why you",
    "'re": "there they what why you",
    "'am": "ma",
    "'clock": "o",
    "'all": "y",
    "'twas": "",
}
_CONTRACTIONS = {
    stem + ending.replace("'", ""): stem + ending for ending, stems in _ENDINGS.items() for stem in stems.split(" ")
}


def _normalise(text: str) -> str:
    joins_digits, spaced = re.search(r"\d,\d", text), text
    for mark in _PUNCTUATION:
        spaced = spaced.replace(mark, "" if joins_digits or f"{mark} " in text or f" {mark}" in text else " ")
    words = (_NUMBERS.get(word, word) for word in re.sub(r"\.(?!\d)", "", spaced).lower().split())
    return " ".join(_CONTRACTIONS.get(word, word) for word in words if word not in _ARTICLES)


def vqa_accuracy(prediction: str, answers: Sequence[str]) -> float:
    """The mean, leaving out each answer in turn, of min(1, matches / 3)."""
    prediction, *answers = (re.sub(r"[\n\t]", " ", text).strip() for text in (prediction, *answers))
    if len(set(answers)) > 1:
        prediction, *answers = map(_normalise, (prediction, *answers))
    matches = answers.count(prediction)
    return sum(min(1, (matches - (answer == prediction)) / 3) for answer in answers) / len(answers)


@functools.lru_cache(100_000)
def stem(text: str) -> str:
    """Porter's stem of each word, repeated until it holds, so that a stemmed text and its original meet."""
    stemmed = " ".join(snowballstemmer.stemmer("porter").stemWords(text.lower().split()))
    return text if stemmed == text else stem(stemmed)
