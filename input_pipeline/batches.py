"""Builds batches in parallel and ahead of time, with tf.data."""

from collections.abc import Callable, Iterator, Sequence

import jax
import numpy as np
import tensorflow as tf
from jaxtyping import Int

from flexrel_jax.input_pipeline.rows import Row

_PREFETCHED_BATCHES = 2
_ROWS_PER_CALL = 8  # a call from tf.data into Python costs a quarter as much as a row


def training_batches(
    row_at: Callable[[int], Row[np.ndarray]], steps: range, batch_size: int, rows: Sequence[int]
) -> Iterator[Row[np.ndarray]]:
    """Yields this host's part of each step's batch.

    Args:
        row_at: Builds the row at a position in the run, which is `step * batch_size + row`.
        steps: The steps to make batches for.
        batch_size: The size of the global batch.
        rows: Which rows of the global batch are on this host's devices.
    """
    tf.config.set_visible_devices([], "GPU")  # accelerators belong to JAX
    example = row_at(steps.start * batch_size + rows[0])
    example_arrays, structure = jax.tree.flatten(example)
    failures: list[Exception] = []

    def build_row(position: np.int64) -> list[np.ndarray]:
        try:
            return jax.tree.leaves(row_at(int(position)))
        except Exception as error:  # tf.data would print it and raise another type, so it is handed over by the side
            failures.append(error)
            return example_arrays

    def build_rows(positions: Int[np.ndarray, " rows"]) -> list[np.ndarray]:
        built = [build_row(position) for position in positions]
        return [np.stack(arrays) for arrays in zip(*built, strict=True)]

    def build_tensors(positions: tf.Tensor) -> tuple[tf.Tensor, ...]:
        dtypes = [array.dtype for array in example_arrays]
        tensors = tf.numpy_function(build_rows, [positions], dtypes, stateful=False)
        for tensor, array in zip(tensors, example_arrays, strict=True):
            tensor.set_shape((None, *array.shape))
        return tuple(tensors)

    def positions_of(step: tf.Tensor) -> tf.data.Dataset:
        positions = step * batch_size + tf.constant(rows, tf.int64)
        return tf.data.Dataset.from_tensor_slices(positions).batch(_ROWS_PER_CALL)

    dataset = (
        tf.data.Dataset.range(steps.start, steps.stop)
        .flat_map(positions_of)
        .map(build_tensors, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
        .rebatch(len(rows), drop_remainder=True)
        .prefetch(_PREFETCHED_BATCHES)
    )
    for arrays in dataset.as_numpy_iterator():
        if failures:
            raise failures[0]
        yield jax.tree.unflatten(structure, arrays)
