from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flexrel_jax.input_pipeline.order import DataOrder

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
