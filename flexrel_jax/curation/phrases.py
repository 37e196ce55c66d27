"""Turns an image's text into the phrases to look for in it."""

import dataclasses
import html
import unicodedata
from collections.abc import Iterator, Sequence

import regex
from etils import epath

from flexrel_jax.input_pipeline.formats.tables import word_list
from flexrel_jax.input_pipeline.support.errors import InputError

MAX_PHRASE_WORDS = 8
MAX_TEXT_CHARACTERS = 2000

_LONGEST_WORD = 40
_NOT_LANGUAGE = regex.compile(
    r"""(?: https?:// | www\. ) \S+
      | \S+ @ \S+
      | \S+ \. (?: jpe?g | png | gif | webp | tiff? | bmp | svg | heic | html? | php | com | org | net ) \b \S*""",
    regex.VERBOSE,
)
_TAG = regex.compile(r"</?[a-z][^<>]*>")
_BREAK = regex.compile(r"[.!?;:](?:\s|$)|[|()\[\]\n\u2022\u2013\u2014]|\s-+\s")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['.&-][\p{L}\p{N}][\p{L}\p{M}\p{N}]*)*")


def clauses(text: str, split_at_commas: bool = False) -> list[list[str]]:
    """The runs of words that a phrase may span: lower case, without markup, addresses, file names or emoji."""
    text = html.unescape(html.unescape(text[:MAX_TEXT_CHARACTERS]))  # scraped text is often escaped twice
    text = unicodedata.normalize("NFKC", regex.sub(r"[\p{So}\p{VS}]", " ", text)).lower().replace("\u2019", "'")
    text = _NOT_LANGUAGE.sub("|", _TAG.sub(" ", regex.sub(r"[\r\n]+", " ", text)))
    parts = _BREAK.split(text.replace(", ", "|") if split_at_commas else text)
    return [words for part in parts if (words := [w for w in _WORD.findall(part) if len(w) <= _LONGEST_WORD])]


@dataclasses.dataclass(frozen=True)
class WordLists:
    uninformative: frozenset[str]
    bad_starts: frozenset[str]
    bad_ends: frozenset[str]
    determiners: frozenset[str]
    modifiers: frozenset[str]
    verbs: frozenset[str]

    @classmethod
    def read(cls, replacements: epath.Path | None = None) -> "WordLists":
        """Ours, except those that the folder has a file for."""
        names = [f"{field.name}.txt" for field in dataclasses.fields(cls)]
        files = {name: epath.Path(__file__).parent / "word_lists" / name for name in names}
        if replacements:
            own = {name: replacements / name for name in names if (replacements / name).exists()}
            if not own:
                raise InputError(f"{replacements}: holds none of {', '.join(names)}.")
            files |= own
        return cls(*(frozenset(word.lower() for word in word_list(file)) for file in files.values()))


@dataclasses.dataclass(frozen=True)
class PhraseFilter:
    words: WordLists
    strict: bool = False

    def phrases(self, texts: Sequence[str]) -> list[str]:
        """Each once, in order."""
        spans = (span for text in texts for clause in clauses(text, self.strict) for span in self._spans(clause))
        return list(dict.fromkeys(" ".join(span) for span in spans))

    def _spans(self, clause: list[str]) -> Iterator[list[str]]:
        for start in range(len(clause)):
            for stop in range(start + 1, min(start + MAX_PHRASE_WORDS, len(clause)) + 1):
                whole = not self.strict or (self._opens(clause, start) and self._closes(clause, stop))
                if whole and self._passes_paper_rules(clause[start:stop]):
                    yield clause[start:stop]

    def _passes_paper_rules(self, span: list[str]) -> bool:
        lists = self.words
        informs = any(not (word in lists.uninformative or word in lists.bad_ends or word.isdigit()) for word in span)
        return informs and span[0] not in lists.bad_starts and span[-1] not in lists.bad_ends

    def _is_verb(self, clause: list[str], index: int) -> bool:
        """After "a" or "tall", a word such as "building" is a noun."""
        word, before = clause[index], clause[index - 1] if index else ""
        looks_like_one = word in self.words.verbs or (len(word) > 5 and word.endswith(("ing", "ed")))
        return looks_like_one and before not in self.words.determiners and before not in self.words.modifiers

    def _opens(self, clause: list[str], start: int) -> bool:
        """Whether a noun phrase can start here: not at a verb, nor within a compound such as "fire hydrant"."""
        if self._is_verb(clause, start):
            return False
        if start == 0 or clause[start] in self.words.determiners:
            return True
        before = clause[start - 1]
        return before in self.words.bad_ends or before in self.words.modifiers or self._is_verb(clause, start - 1)

    def _closes(self, clause: list[str], stop: int) -> bool:
        """Whether a noun phrase ends here: its last word is a noun, and no noun follows it."""
        last = clause[stop - 1]
        if last in self.words.modifiers or last in self.words.uninformative or last.endswith("'s"):
            return False
        if stop == len(clause):
            return True
        if self._is_verb(clause, stop - 1) or clause[stop] in self.words.determiners:
            return False
        return clause[stop] in self.words.bad_starts or self._is_verb(clause, stop)
