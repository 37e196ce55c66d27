"""VQA accuracy, as the official evaluation computes it, and exact match."""

import functools
import re
from collections.abc import Sequence

import snowballstemmer

_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_NUMBERS = {"none": "0"} | {word: str(number) for number, word in enumerate(_NUMBER_WORDS)}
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


def _list_contractions() -> dict[str, str]:
    """Maps each contraction without its apostrophe to the proper spelling, such as "dont" to "don't"."""
    contractions = {}
    for ending, words in _ENDINGS.items():
        for word in words.split(" "):
            contractions[word + ending.replace("'", "")] = word + ending
    return contractions


_CONTRACTIONS = _list_contractions()


def _without_punctuation(text: str) -> str:
    """Deletes or spaces out punctuation by the official rules, which keep decimal points and join "1,000"."""
    has_digit_groups = re.search(r"\d,\d", text)
    result = text
    for mark in _PUNCTUATION:
        touches_a_space = f"{mark} " in text or f" {mark}" in text
        result = result.replace(mark, "" if has_digit_groups or touches_a_space else " ")
    return re.sub(r"\.(?!\d)", "", result)


def _normalise(text: str) -> str:
    words = [_NUMBERS.get(word, word) for word in _without_punctuation(text).lower().split()]
    return " ".join(_CONTRACTIONS.get(word, word) for word in words if word not in _ARTICLES)


def _on_one_line(text: str) -> str:
    return re.sub(r"[\n\t]", " ", text).strip()


def vqa_accuracy(prediction: str, answers: Sequence[str], by_stems: bool = False) -> float:
    """Scores an answer against people's: the mean, leaving out each person in turn, of min(1, matches / 3).

    With `by_stems`, as for OK-VQA, the words are compared by their stems.
    """
    prediction = _on_one_line(prediction)
    answers = [_on_one_line(answer) for answer in answers]
    if len(set(answers)) > 1:  # the official code normalises only where people disagree
        prediction = _normalise(prediction)
        answers = [_normalise(answer) for answer in answers]
    if by_stems:  # after normalising, which would not know the stem "on" for the number "one"
        prediction = stem(prediction)
        answers = [stem(answer) for answer in answers]

    matches = answers.count(prediction)
    accuracies = []
    for left_out in answers:
        other_matches = matches - 1 if left_out == prediction else matches
        accuracies.append(min(1, other_matches / 3))
    return sum(accuracies) / len(answers)


@functools.lru_cache(100_000)
def stem(text: str) -> str:
    """Reduces each word to Porter's stem, repeated until it holds, so that a stemmed text and its original meet."""
    stemmed = " ".join(snowballstemmer.stemmer("porter").stemWords(text.lower().split()))
    return text if stemmed == text else stem(stemmed)
