"""Builds batches in parallel and ahead of time, with tf.data."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import jax
import numpy as np
import tensorflow as tf
from jaxtyping import Int

from flexrel_jax.input_pipeline.rows import Row

_PREFETCHED_BATCHES = 2
_ROWS_PER_CALL = 8  # a call from tf.data into Python costs a quarter as much as a row
_ROWS_PER_CALL_TO_A_WORKER = 32  # which costs more again
_CALLS_PER_WORKER = 2  # so that each has its next rows to build while its last are on their way


class RowBuilder(Protocol):
    def stacked(self, positions: Sequence[int]) -> Row[np.ndarray]:
        """Builds the rows at some positions in the run. A position is `step * batch_size + row`."""
        ...


def training_batches(
    builder: RowBuilder, steps: range, batch_size: int, rows: Sequence[int], workers: int = 1
) -> Iterator[Row[np.ndarray]]:
    """Yields this host's part of each step's batch.

    Args:
        builder: Is called from several threads at once.
        steps: The steps to make batches for.
        batch_size: The size of the global batch.
        rows: Which rows of the global batch are on this host's devices.
        workers: How many processes the builder hands its work to, if it does.
    """
    tf.config.set_visible_devices([], "GPU")  # accelerators belong to JAX
    example_arrays, structure = jax.tree.flatten(builder.stacked([steps.start * batch_size + rows[0]]))
    failures: list[Exception] = []

    def build_rows(positions: Int[np.ndarray, " rows"]) -> list[np.ndarray]:
        try:
            return jax.tree.leaves(builder.stacked(positions.tolist()))
        except Exception as error:  # tf.data would print it and raise another type, so it is handed over by the side
            failures.append(error)
            return [array.repeat(len(positions), axis=0) for array in example_arrays]

    def build_tensors(positions: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dtypes = [array.dtype for array in example_arrays]
        tensors = tf.numpy_function(build_rows, [positions], dtypes, stateful=False)
        for tensor, array in zip(tensors, example_arrays, strict=True):
            tensor.set_shape((None, *array.shape[1:]))
        return tuple(tensors)

    def positions_of(step: tf.Tensor) -> tf.data.Dataset:
        positions = step * batch_size + tf.constant(list(rows), tf.int64)
        return tf.data.Dataset.from_tensor_slices(positions).batch(rows_per_call)

    rows_per_call = _ROWS_PER_CALL
    calls = tf.data.AUTOTUNE
    options = tf.data.Options()
    if workers > 1:
        rows_per_call = _ROWS_PER_CALL_TO_A_WORKER
        calls = _CALLS_PER_WORKER * workers  # more than tf.data would choose, as a call that waits uses no core
        options.threading.private_threadpool_size = calls
    dataset = (
        tf.data.Dataset.range(steps.start, steps.stop)
        .flat_map(positions_of)
        .map(build_tensors, num_parallel_calls=calls, deterministic=True)
        .rebatch(len(rows), drop_remainder=True)
        .prefetch(_PREFETCHED_BATCHES)
        .with_options(options)
    )
    for arrays in dataset.as_numpy_iterator():
        if failures:
            raise failures[0]
        yield jax.tree.unflatten(structure, arrays)
