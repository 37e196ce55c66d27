from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flexrel_jax.input_pipeline.order import DataOrder, Lanes

pytestmark = pytest.mark.quick


def records_of_epoch(order, epoch):
    (size,) = order.sizes
    positions = range(epoch * size, (epoch + 1) * size)
    return tuple(order.locate(position).record for position in positions)


@given(st.integers(1, 700), st.integers(0, 99), st.sampled_from([0, 1, 3, 16]), st.integers(0, 3))
def test_an_epoch_meets_each_record_once(size, seed, block, epoch):
    order = DataOrder([size], [1], seed, block)
    assert sorted(records_of_epoch(order, epoch)) == list(range(size))


def test_epochs_and_seeds_have_their_own_orders():
    orders = set()
    for seed in (0, 1):
        for epoch in (0, 1):
            orders.add(records_of_epoch(DataOrder([50], [1], seed), epoch))
    assert len(orders) == 4


def test_every_batch_has_the_mixture():
    order = DataOrder([10, 1000], [3, 1], 0)
    for start in (0, 40, 123_440):
        assert Counter(order.locate(start + row).source for row in range(40)) == {0: 30, 1: 10}


@given(st.integers(1, 4), st.integers(1, 3), st.integers(1, 5), st.integers(1, 40), st.integers(0, 99))
def test_lanes_meet_each_record_equally_often(count, width, steps_per_block, size, seed):
    order = DataOrder([size], [1], seed, width * steps_per_block, Lanes(count, width))
    epochs = count * width * steps_per_block  # after which every lane is at the end of a block
    met = Counter(order.locate(position).record for position in range(epochs * size))
    assert met == dict.fromkeys(range(size), epochs)


def test_a_lane_keeps_to_a_few_shards_and_every_batch_has_the_mixture():
    order = DataOrder([10**6, 10**5], [3, 1], 0, shuffle_block=4096, lanes=Lanes(64, 1))
    of_one_lane = [order.locate(step * 64 + 5) for step in range(4000)]
    assert len(set(of_one_lane)) == 4000
    assert len({(source, record // 1024) for source, record in of_one_lane}) <= 12
    for step in (0, 1, 999):
        assert Counter(order.locate(step * 64 + row).source for row in range(64)) == {0: 48, 1: 16}


def test_epochs_follow_the_weights():
    assert DataOrder([100, 10], [3, 1], 0).epochs(4000) == [30, 100]
