"""Which record fills which position of a run. Nothing here has state, so resuming needs only the step number."""

import bisect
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
    return _move_blocks(shuffled, size, key, block)


def _move_blocks(index: int, size: int, key: int, block: int) -> int:
    """Shuffles whole blocks of neighbours, and leaves each in order."""
    block_number, offset = divmod(index, block)
    whole_blocks = size // block
    if block_number < whole_blocks:
        block_number = permute(block_number, whole_blocks, key)
    # The rotation moves the block boundaries, and the short last block, from epoch to epoch.
    return (block_number * block + offset + key) % size


class Location(NamedTuple):
    """Where a record is: the number of its source, and its index in that source."""

    source: int
    record: int


class Lanes(NamedTuple):
    """A division of every batch into `number` runs of `width` neighbouring rows."""

    number: int
    width: int


@dataclasses.dataclass(frozen=True)
class DataOrder:
    """Interleaves sources by weight. Each source goes through its own epochs, each in a fresh order.

    Args:
        sizes: How many records each source has.
        weights: Each source's share of the positions. They need not add up to 1.
        seed: Chooses the order of every epoch.
        shuffle_block: The `block` of `permute_in_blocks`, or 0 to shuffle freely.
        lanes: If given, each lane reads one block at a time, which no other lane reads. A host then needs only the
            shards of its own lanes, where it would otherwise need a few records of every host's.
    """

    sizes: Sequence[int]
    weights: Sequence[float]
    seed: int
    shuffle_block: int = 0
    lanes: Lanes | None = None

    def locate(self, position: int) -> Location:
        """Finds the record that fills a position, which is `step * batch_size + row`."""
        if self.lanes:
            return self._locate_in_lane(position, self.lanes)
        source = self._source_at(position)
        size = self.sizes[source]
        epoch, index = divmod(self._turns_before(source, position), size)
        key = _key(self.seed, source, epoch)
        if self.shuffle_block:
            return Location(source, permute_in_blocks(index, size, key, self.shuffle_block))
        return Location(source, permute(index, size, key))

    def epochs(self, positions: int) -> list[float]:
        """Says how many passes over each source a run of so many positions makes."""
        return [self._turns_before(source, positions) / size for source, size in enumerate(self.sizes)]

    def _locate_in_lane(self, position: int, lanes: Lanes) -> Location:
        step, row = divmod(position, lanes.number * lanes.width)
        lane = row // lanes.width
        # Each lane goes through the mixture from its own first row on, so that every batch still has the mix.
        place_in_mixture = step * lanes.width + row
        source = self._source_at(place_in_mixture)
        taken = self._turns_before(source, place_in_mixture) - self._turns_before(source, lane * lanes.width)

        block = self.shuffle_block
        blocks_taken, offset = divmod(taken, block)
        block_start = (blocks_taken * lanes.number + lane) * block
        shuffled = block_start + permute(offset, block, _key(self.seed, source, "block", block_start))
        epoch, index = divmod(shuffled, self.sizes[source])
        return Location(source, _move_blocks(index, self.sizes[source], _key(self.seed, source, epoch), block))

    def _source_at(self, position: int) -> int:
        return self._schedule[position % len(self._schedule)]

    def _turns_before(self, source: int, position: int) -> int:
        """Counts the earlier positions that the mixture gives to a source."""
        periods, offset = divmod(position, len(self._schedule))
        turns = self._turns_in_a_period[source]
        return periods * len(turns) + bisect.bisect_left(turns, offset)

    @functools.cached_property
    def _turns_in_a_period(self) -> list[list[int]]:
        """For each source, the positions that it takes in one period."""
        turns: list[list[int]] = [[] for _ in self.sizes]
        for position, source in enumerate(self._schedule):
            turns[source].append(position)
        return turns

    @functools.cached_property
    def _schedule(self) -> list[int]:
        """The sources of one period of the mixture. Each is evenly spread, so that every batch has the mix."""
        total = sum(self.weights)
        turns = []
        for source, weight in enumerate(self.weights):
            count = max(1, round(_MIXTURE_PERIOD * weight / total))
            turns += [((number + 0.5) / count, source) for number in range(count)]
        return [source for _, source in sorted(turns)]
