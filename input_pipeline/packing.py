"""Samples an image's regions and lays them out as one row of a batch."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Int

from flexrel_jax.input_pipeline import boxes as box_ops
from flexrel_jax.input_pipeline import vocabulary
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.tokenizer import Tokenizer

NO_SEGMENT = -1
QUERY_SEGMENT = (vocabulary.BOX, vocabulary.QUERY)

A = TypeVar("A")


class Row(NamedTuple, Generic[A]):
    """One image's training example; with a leading axis, a batch. A slot holds the box of one segment."""

    image: A  # uint8 [size size 3], or a frozen encoder's features, float16 [patches width]
    boxes: A  # [slots 4]
    styles: A  # [slots]
    tokens: A  # [sequences tokens]
    segments: A  # [sequences tokens]: each token's slot, or NO_SEGMENT
    positions: A  # [sequences tokens]: restarts in each segment
    words_left: A  # [sequences tokens]: how many of the segment's words have yet to begin; 0 before LENGTH-K
    targets: A  # [sequences tokens]: the next token, or PAD where there is no loss
    query_index: A  # [queries]: where each QUERY token is, in the flattened tokens
    query_valid: A  # [queries]
    query_text: A  # [queries text_tokens]: the anonymous caption, in the text embedder's ids
    query_text_hash: A  # [queries]: equal for equal captions


@dataclasses.dataclass(frozen=True)
class RowLayout:
    """The fixed shape of a row."""

    max_regions: int
    max_region_tokens: int
    token_budget: int  # shared by a row's regions and queries
    queries: int
    query_text_tokens: int
    packed: bool = True  # False gives each segment its own sequence, for literal attention
    predicts_length: bool = True

    @property
    def slots(self) -> int:
        return self.max_regions + self.queries

    @property
    def token_shape(self) -> tuple[int, int]:
        return (1, self.token_budget) if self.packed else (self.slots, self.max_region_tokens)

    def empty_row(self, image: np.ndarray) -> Row[np.ndarray]:
        return Row(
            image=image,
            boxes=np.tile(np.array(box_ops.WHOLE_IMAGE, np.float32), (self.slots, 1)),
            styles=np.zeros(self.slots, np.int32),
            tokens=np.full(self.token_shape, vocabulary.PAD, np.int32),
            segments=np.full(self.token_shape, NO_SEGMENT, np.int32),
            positions=np.zeros(self.token_shape, np.int32),
            words_left=np.zeros(self.token_shape, np.int32),
            targets=np.full(self.token_shape, vocabulary.PAD, np.int32),
            query_index=np.zeros(self.queries, np.int32),
            query_valid=np.zeros(self.queries, bool),
            query_text=np.zeros((self.queries, self.query_text_tokens), np.int32),
            query_text_hash=np.zeros(self.queries, np.uint32),
        )


def caption_segment(pieces: Sequence[int], words: int) -> list[int]:
    return [vocabulary.BOX, vocabulary.length_token(words), *pieces]


def count_down(segment: Sequence[int], starts_word: Bool[np.ndarray, " vocab"]) -> list[int]:
    """`words_left` of a caption's segment. The box token predicts the length, so it is not told."""
    words = segment[1] - vocabulary.FIRST_LENGTH + 1
    return [0, *np.maximum(words - starts_word[list(segment[1:])].cumsum(), 0).tolist()]


@dataclasses.dataclass(frozen=True)
class Packer:
    layout: RowLayout
    tokenizer: Tokenizer
    tokenize_query_text: Callable[[str, int], Int[np.ndarray, " text_tokens"]] | None  # None leaves the queries empty
    style_weights: Sequence[float]  # indexed by Style
    skips: SkipReport

    def pack(self, record: Record, image: np.ndarray, rng: np.random.Generator) -> Row[np.ndarray] | None:
        """A row with a fresh sample of the record's regions, or None if it has none that can be used."""
        queries = self._sample_queries(record, rng)
        segments: list[tuple[int, Sequence[int]]] = [(region, QUERY_SEGMENT) for region in queries]
        segments += self._sample_captions(record, rng, self.layout.token_budget - len(QUERY_SEGMENT) * len(queries))
        if not segments:
            return None

        row = self.layout.empty_row(image)
        tokens, slots, positions, targets = (
            a.reshape(-1) for a in (row.tokens, row.segments, row.positions, row.targets)
        )
        start = 0
        for slot, (region, segment) in enumerate(segments):
            span = slice(start, start + len(segment))
            row.boxes[slot], row.styles[slot] = record.boxes[region], record.styles[region]
            tokens[span], slots[span], positions[span] = segment, slot, range(len(segment))
            if slot < len(queries):
                self._fill_query(row, slot, span.stop - 1, record.texts[region])
            else:
                targets[span] = [
                    segment[1] if self.layout.predicts_length else vocabulary.PAD,
                    *segment[2:],
                    vocabulary.END,
                ]
                row.words_left.reshape(-1)[span] = count_down(segment, self.tokenizer.kinds.starts_word)
            start += len(segment) if self.layout.packed else self.layout.max_region_tokens
        return row

    def _fill_query(self, row: Row[Any], slot: int, index: int, text: str) -> None:
        assert self.tokenize_query_text is not None
        ids = self.tokenize_query_text(text, self.layout.query_text_tokens)
        row.query_index[slot], row.query_valid[slot] = index, True
        row.query_text[slot], row.query_text_hash[slot] = ids, zlib.crc32(ids.tobytes())

    def _sample_queries(self, record: Record, rng: np.random.Generator) -> list[int]:
        """Anonymous regions with different boxes: two captions of one box would be each other's negatives."""
        if self.tokenize_query_text is None:
            return []
        by_box = {
            record.boxes[i].tobytes(): i for i in rng.permutation(np.flatnonzero(record.styles == Style.ANONYMOUS))
        }
        return list(by_box.values())[: self.layout.queries]

    def _sample_captions(self, record: Record, rng: np.random.Generator, room: int) -> list[tuple[int, list[int]]]:
        chosen: list[tuple[int, list[int]]] = []
        for region in self._in_weighted_order(record, rng):
            pieces, words = self.tokenizer.encode(record.texts[region])
            size = vocabulary.SEGMENT_OVERHEAD + len(pieces)
            if cause := self._unusable(words, size):
                self.skips.add(cause, f"image {record.image_id}, region {region}")
                continue
            if size > room:  # looking on for a shorter text would bias the learned lengths
                break
            chosen.append((region, caption_segment(pieces, words)))
            room -= size
            if len(chosen) == self.layout.max_regions:
                break
        return chosen

    def _unusable(self, words: int, tokens: int) -> str | None:
        """Text is never cut to fit, since its length token would then lie."""
        if words == 0:
            return "empty text"
        if words > vocabulary.MAX_WORDS:
            return f"text over {vocabulary.MAX_WORDS} words"
        if tokens > self.layout.max_region_tokens:
            return f"text over data.max_region_tokens={self.layout.max_region_tokens}"
        return None

    def _in_weighted_order(self, record: Record, rng: np.random.Generator) -> Iterator[int]:
        """Weighted sampling without replacement: sort by exponential noise over weight."""
        weights = np.asarray(self.style_weights)[record.styles]
        candidates = np.flatnonzero(weights)
        return iter(candidates[np.argsort(rng.exponential(size=len(candidates)) / weights[candidates])].tolist())
