"""Which record fills which position of a run. Nothing here has state, so resuming needs only the step number."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

_FEISTEL_ROUNDS = 6
_BLOCKS_PER_WINDOW = 64
_MIXTURE_PERIOD = 10_000  # about how many positions pass before the pattern of sources repeats
_MASK_64 = (1 << 64) - 1


def _key(*parts: int | str) -> int:
    """Hashes the parts to 64 bits, which are the same in every process."""
    digest = hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()
    return int.from_bytes(digest)


def _scramble(value: int) -> int:
    """Mixes a number's bits, with the output function of the SplitMix64 generator."""
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK_64
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK_64
    return value ^ (value >> 31)


def _feistel(value: int, half_bits: int, key: int) -> int:
    """Permutes the numbers that have `2 * half_bits` bits."""
    half_mask = (1 << half_bits) - 1
    left = value >> half_bits
    right = value & half_mask
    for round_number in range(_FEISTEL_ROUNDS):
        noise = _scramble(key ^ ((right << 3) | round_number))
        mixed = left ^ (noise & half_mask)
        left = right
        right = mixed
    return (left << half_bits) | right


def permute(index: int, size: int, key: int) -> int:
    """Shuffles `range(size)` one index at a time, with no table in memory.

    A Feistel network permutes a larger range, so it is applied again until the result is below `size`.

    Args:
        index: The place in the shuffled order.
        size: How many items are shuffled.
        key: Chooses the permutation.
    """
    bits = (size - 1).bit_length()
    half_bits = max(2, (bits + 1) // 2)
    while True:
        index = _feistel(index, half_bits, key)
        if index < size:
            return index


def permute_in_blocks(index: int, size: int, key: int, block: int) -> int:
    """Shuffles like `permute`, but reads from only 64 runs of `block` neighbours at a time.

    Remote storage can cache those runs. The indices are shuffled within each window of 64 blocks, and then the blocks
    are shuffled over the whole dataset.
    """
    window = block * _BLOCKS_PER_WINDOW
    window_start = index - index % window
    window_size = min(window, size - window_start)
    shuffled = window_start + permute(index - window_start, window_size, _key(key, window_start))

    block_number, offset = divmod(shuffled, block)
    whole_blocks = size // block
    if block_number < whole_blocks:
        block_number = permute(block_number, whole_blocks, key)
    # The rotation moves the block boundaries, and the short last block, from epoch to epoch.
    return (block_number * block + offset + key) % size


class Location(NamedTuple):
    """Where a record is: the number of its source, and its index in that source."""

    source: int
    record: int


class _Turn(NamedTuple):
    """One position in a period of the mixture."""

    source: int
    number: int  # how many turns this source has had before, in this period


@dataclasses.dataclass(frozen=True)
class DataOrder:
    """Interleaves sources by weight. Each source goes through its own epochs, each in a fresh order.

    Args:
        sizes: How many records each source has.
        weights: Each source's share of the positions. They need not add up to 1.
        seed: Chooses the order of every epoch.
        shuffle_block: The `block` of `permute_in_blocks`, or 0 to shuffle freely.
    """

    sizes: Sequence[int]
    weights: Sequence[float]
    seed: int
    shuffle_block: int = 0

    def locate(self, position: int) -> Location:
        """Finds the record that fills a position, which is `step * batch_size + row`."""
        period, offset = divmod(position, len(self._schedule))
        turn = self._schedule[offset]
        size = self.sizes[turn.source]
        records_before = period * self._turns_per_period[turn.source] + turn.number
        epoch, index = divmod(records_before, size)
        key = _key(self.seed, turn.source, epoch)
        if self.shuffle_block:
            return Location(turn.source, permute_in_blocks(index, size, key, self.shuffle_block))
        return Location(turn.source, permute(index, size, key))

    @functools.cached_property
    def _turns_per_period(self) -> list[int]:
        total = sum(self.weights)
        return [max(1, round(_MIXTURE_PERIOD * weight / total)) for weight in self.weights]

    @functools.cached_property
    def _schedule(self) -> list[_Turn]:
        """One period of the mixture. Each source's turns are evenly spread, so that every batch has the mix."""
        turns = []
        for source, count in enumerate(self._turns_per_period):
            turns += [_Turn(source, number) for number in range(count)]

        def share_of_period_passed(turn: _Turn) -> float:
            return (turn.number + 0.5) / self._turns_per_period[turn.source]

        return sorted(turns, key=share_of_period_passed)
