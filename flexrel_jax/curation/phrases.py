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
_EMOJI = regex.compile(r"[\p{So}\p{VS}]")
_LINE_ENDS = regex.compile(r"[\r\n]+")
_TAG = regex.compile(r"</?[a-z][^<>]*>")
_BREAK = regex.compile(r"[.!?;:](?:\s|$)|[|()\[\]\n\u2022\u2013\u2014]|\s-+\s")
_WORD = regex.compile(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}]*(?:['.&-][\p{L}\p{N}][\p{L}\p{M}\p{N}]*)*")


def _cleaned(text: str) -> str:
    """Lowers a text's case, drops its markup and emoji, and puts a break in place of each address or file name."""
    text = html.unescape(html.unescape(text[:MAX_TEXT_CHARACTERS]))  # scraped text is often escaped twice
    text = _EMOJI.sub(" ", text)
    text = unicodedata.normalize("NFKC", text).lower().replace("\u2019", "'")
    text = _LINE_ENDS.sub(" ", text)
    text = _TAG.sub(" ", text)
    return _NOT_LANGUAGE.sub("|", text)


def clauses(text: str, split_at_commas: bool = False) -> list[list[str]]:
    """Splits a text into the runs of words that a phrase may span."""
    text = _cleaned(text)
    if split_at_commas:
        text = text.replace(", ", "|")
    runs = []
    for part in _BREAK.split(text):
        words = [word for word in _WORD.findall(part) if len(word) <= _LONGEST_WORD]
        if words:
            runs.append(words)
    return runs


@dataclasses.dataclass(frozen=True)
class WordLists:
    """The words that the filters know. Each list comes from the file of its name in `word_lists/`."""

    uninformative: frozenset[str]
    bad_starts: frozenset[str]
    bad_ends: frozenset[str]
    determiners: frozenset[str]
    modifiers: frozenset[str]
    verbs: frozenset[str]

    @classmethod
    def read(cls, replacements: epath.Path | None = None) -> "WordLists":
        """Reads the bundled lists, except those that the folder `replacements` has a file for."""
        names = [f"{field.name}.txt" for field in dataclasses.fields(cls)]
        files = {name: epath.Path(__file__).parent / "word_lists" / name for name in names}
        if replacements:
            replaced = {name: replacements / name for name in names if (replacements / name).exists()}
            if not replaced:
                raise InputError(f"{replacements}: holds none of {', '.join(names)}.")
            files |= replaced
        lists = [frozenset(map(str.lower, word_list(file))) for file in files.values()]
        return cls(*lists)


@dataclasses.dataclass(frozen=True)
class PhraseFilter:
    """Chooses a text's phrases by FlexCap's rules. With `strict`, each must also be a whole noun phrase."""

    words: WordLists
    strict: bool = False

    def phrases(self, texts: Sequence[str]) -> list[str]:
        """Lists the phrases of an image's texts in order, each once."""
        phrases = []
        for text in texts:
            for clause in clauses(text, split_at_commas=self.strict):
                phrases += [" ".join(span) for span in self._spans(clause)]
        return list(dict.fromkeys(phrases))

    def _spans(self, clause: list[str]) -> Iterator[list[str]]:
        for start in range(len(clause)):
            for stop in range(start + 1, min(start + MAX_PHRASE_WORDS, len(clause)) + 1):
                whole = not self.strict or (self._opens(clause, start) and self._closes(clause, stop))
                if whole and self._passes_paper_rules(clause[start:stop]):
                    yield clause[start:stop]

    def _passes_paper_rules(self, span: list[str]) -> bool:
        if span[0] in self.words.bad_starts or span[-1] in self.words.bad_ends:
            return False
        return any(self._informs(word) for word in span)

    def _informs(self, word: str) -> bool:
        return not (word in self.words.uninformative or word in self.words.bad_ends or word.isdigit())

    def _is_verb(self, clause: list[str], index: int) -> bool:
        """Guesses whether a word is a verb. After "a" or "tall", a word such as "building" is a noun."""
        word = clause[index]
        before = clause[index - 1] if index else ""
        looks_like_one = word in self.words.verbs or (len(word) > 5 and word.endswith(("ing", "ed")))
        return looks_like_one and before not in self.words.determiners and before not in self.words.modifiers

    def _opens(self, clause: list[str], start: int) -> bool:
        """Says whether a noun phrase can start here: not at a verb, nor within a compound such as "fire hydrant"."""
        if self._is_verb(clause, start):
            return False
        if start == 0 or clause[start] in self.words.determiners:
            return True
        before = clause[start - 1]
        return before in self.words.bad_ends or before in self.words.modifiers or self._is_verb(clause, start - 1)

    def _closes(self, clause: list[str], stop: int) -> bool:
        """Says whether a noun phrase ends here: its last word is a noun, and no noun follows it."""
        last = clause[stop - 1]
        if last in self.words.modifiers or last in self.words.uninformative or last.endswith("'s"):
            return False
        if stop == len(clause):
            return True
        if self._is_verb(clause, stop - 1) or clause[stop] in self.words.determiners:
            return False
        return clause[stop] in self.words.bad_starts or self._is_verb(clause, stop)
