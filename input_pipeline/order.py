"""Which record fills which position of a run. Nothing here has state, so resuming needs only the step number."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence

_FEISTEL_ROUNDS = 6
_BLOCKS_PER_WINDOW = 64
_MIXTURE_PERIOD = 10_000
_MASK_64 = (1 << 64) - 1


def _key(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def _scramble(value: int) -> int:
    """The output function of the SplitMix64 generator."""
    value = (value ^ (value >> 30)) * 0xBF58476D1CE4E5B9 & _MASK_64
    value = (value ^ (value >> 27)) * 0x94D049BB133111EB & _MASK_64
    return value ^ (value >> 31)


def permute(index: int, size: int, key: int) -> int:
    """Where a keyed permutation of range(size) sends `index`: a Feistel network, repeated until it lands in range."""
    half_bits = max(2, ((size - 1).bit_length() + 1) // 2)
    half_mask = (1 << half_bits) - 1
    while True:
        left, right = index >> half_bits, index & half_mask
        for round_number in range(_FEISTEL_ROUNDS):
            left, right = right, left ^ (_scramble(key ^ (right << 3 | round_number)) & half_mask)
        index = left << half_bits | right
        if index < size:
            return index


def permute_in_blocks(index: int, size: int, key: int, block: int) -> int:
    """A permutation that stays within 64 runs of `block` neighbours at a time, which remote storage can cache."""
    window = block * _BLOCKS_PER_WINDOW
    start = index - index % window
    block_number, offset = divmod(start + permute(index - start, min(window, size - start), _key(key, start)), block)
    if block_number < size // block:
        block_number = permute(block_number, size // block, key)
    # The rotation moves the block boundaries, and the short last block, from epoch to epoch.
    return (block_number * block + offset + key) % size


@dataclasses.dataclass(frozen=True)
class DataOrder:
    """Interleaves sources by weight. Each source goes through its own epochs, each in a fresh order."""

    sizes: Sequence[int]
    weights: Sequence[float]
    seed: int
    shuffle_block: int = 0  # 0 shuffles freely

    def locate(self, position: int) -> tuple[int, int]:
        """The source and the record at a position, which is step * batch_size + row."""
        period, offset = divmod(position, len(self._schedule))
        source, turn = self._schedule[offset]
        size = self.sizes[source]
        epoch, index = divmod(period * self._turns[source] + turn, size)
        key = _key(self.seed, source, epoch)
        if self.shuffle_block:
            return source, permute_in_blocks(index, size, key, self.shuffle_block)
        return source, permute(index, size, key)

    @functools.cached_property
    def _turns(self) -> list[int]:
        return [max(1, round(_MIXTURE_PERIOD * weight / sum(self.weights))) for weight in self.weights]

    @functools.cached_property
    def _schedule(self) -> list[tuple[int, int]]:
        """One period of (source, turn), with each source's turns evenly spread so that every batch has the mix."""
        turns = [(source, turn) for source, count in enumerate(self._turns) for turn in range(count)]
        return sorted(turns, key=lambda entry: (entry[1] + 0.5) / self._turns[entry[0]])
