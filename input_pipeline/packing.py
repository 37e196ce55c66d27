"""Samples an image's regions and lays them out as one row of a batch."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int, UInt8

from flexrel_jax.input_pipeline.masks import Mask
from flexrel_jax.input_pipeline.records import Record, Style
from flexrel_jax.input_pipeline.rows import NO_TARGET, QUERY_TOKENS, Queries, Row, RowLayout
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.input_pipeline.tokenizer import Encoded, Tokenizer
from flexrel_jax.input_pipeline.vocabulary import MAX_WORDS, SEGMENT_OVERHEAD, SpecialTokens, count_down


def caption_segment(text: Encoded, special: SpecialTokens) -> list[int]:
    """The tokens that the decoder reads for a caption: BOX, LENGTH-K and the text."""
    return [special.box, special.length(text.words), *text.tokens]


def query_segment(special: SpecialTokens) -> list[int]:
    """The tokens that the decoder reads to embed a region."""
    return [special.box, special.query]


class _Segment(NamedTuple):
    region: int  # in the record
    tokens: list[int]
    targets: list[int]


@dataclasses.dataclass(frozen=True)
class Packer:
    """Turns records into rows."""

    layout: RowLayout
    tokenizer: Tokenizer
    tokenize_query_text: Callable[[str, int], Int[np.ndarray, " text_tokens"]] | None  # None leaves the queries empty
    style_weights: Sequence[float]  # indexed by Style
    skips: SkipReport

    def pack(self, record: Record, image: np.ndarray, rng: np.random.Generator) -> Row[np.ndarray] | None:
        """Makes a row from a fresh sample of the record's regions: first the queries, then as many captions as fit.

        Args:
            record: The image's regions.
            image: Its pixels or features, which go into the row as they are.
            rng: Decides which regions are taken.

        Returns:
            The row, or None if the record has no region that can be used.
        """
        queries = self._sample_queries(record, rng)
        captions = self._sample_captions(record, rng, room=self.layout.token_budget - QUERY_TOKENS * len(queries))
        if not queries and not captions:
            return None

        row = self.layout.empty_row(image, self.tokenizer.special.pad)
        start = 0
        for slot, segment in enumerate(queries + captions):
            row.regions.boxes[slot] = record.boxes[segment.region]
            row.regions.styles[slot] = record.styles[segment.region]
            if row.regions.masks is not None and rng.random() < self.layout.mask_share:
                self._write_mask(row.regions.masks, slot, record.mask_of_each[segment.region])
            self._write_segment(row, segment, slot, start)
            if slot < len(queries):
                self._write_query(row.queries, slot, start + QUERY_TOKENS - 1, record.texts[segment.region])
            start += len(segment.tokens) if self.layout.packed else self.layout.max_region_tokens
        return row

    def _write_mask(self, masks: UInt8[np.ndarray, "slots cells cells"], slot: int, mask: Mask | None) -> None:
        if mask:
            masks[slot] = mask.cells()

    def _write_segment(self, row: Row[np.ndarray], segment: _Segment, slot: int, start: int) -> None:
        tokens = np.array(segment.tokens)
        span = slice(start, start + len(tokens))
        row.text.tokens.flat[span] = tokens
        row.text.slots.flat[span] = slot
        row.text.positions.flat[span] = np.arange(len(tokens))
        row.text.words_left.flat[span] = count_down(tokens, self.tokenizer.kinds.starts_word, self.tokenizer.special)
        row.targets.flat[span] = segment.targets

    def _write_query(self, queries: Queries[np.ndarray], slot: int, place: int, text: str) -> None:
        assert self.tokenize_query_text is not None
        ids = self.tokenize_query_text(text, self.layout.query_text_tokens)
        queries.places[slot] = place
        queries.valid[slot] = True
        queries.text[slot] = ids
        queries.text_hash[slot] = zlib.crc32(ids.tobytes())

    def _sample_queries(self, record: Record, rng: np.random.Generator) -> list[_Segment]:
        """Picks anonymous regions with different boxes: two captions of one box would be each other's negatives."""
        if self.tokenize_query_text is None:
            return []
        anonymous = rng.permutation(np.flatnonzero(record.styles == Style.ANONYMOUS))
        one_per_box = {record.boxes[region].tobytes(): region for region in anonymous}
        chosen = list(one_per_box.values())[: self.layout.queries]
        return [
            _Segment(region, query_segment(self.tokenizer.special), [NO_TARGET] * QUERY_TOKENS) for region in chosen
        ]

    def _sample_captions(self, record: Record, rng: np.random.Generator, room: int) -> list[_Segment]:
        chosen: list[_Segment] = []
        for region in self._in_weighted_order(record, rng):
            text = self.tokenizer.encode(record.texts[region])
            size = SEGMENT_OVERHEAD + len(text.tokens)
            if cause := self._why_unusable(text.words, size):
                self.skips.add(cause, f"image {record.image_id}, region {region}")
                continue
            if size > room:  # looking on for a shorter text would bias the learned lengths
                break
            chosen.append(self._caption(region, text))
            room -= size
            if len(chosen) == self.layout.max_regions:
                break
        return chosen

    def _caption(self, region: int, text: Encoded) -> _Segment:
        tokens = caption_segment(text, self.tokenizer.special)
        targets = [*tokens[1:], self.tokenizer.special.end]
        if not self.layout.predicts_length:
            targets[0] = NO_TARGET
        return _Segment(region, tokens, targets)

    def _why_unusable(self, words: int, tokens: int) -> str | None:
        """The cause to report for a text that cannot be learned. It is never cut, as its length token would lie."""
        if words == 0:
            return "empty text"
        if words > MAX_WORDS:
            return f"text over {MAX_WORDS} words"
        if tokens > self.layout.max_region_tokens:
            return f"text over data.max_region_tokens={self.layout.max_region_tokens}"
        return None

    def _in_weighted_order(self, record: Record, rng: np.random.Generator) -> list[int]:
        """Samples regions by their style's weight without replacement, by sorting exponential noise over weight."""
        weights = np.asarray(self.style_weights)[record.styles]
        candidates = np.flatnonzero(weights)
        noise = rng.exponential(size=len(candidates))
        return candidates[np.argsort(noise / weights[candidates])].tolist()
