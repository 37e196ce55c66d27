"""Builds rows in parallel and ahead of time, with tf.data."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow as tf
from jaxtyping import Int

from flexrel_jax.input_pipeline.packing import Row

_PREFETCHED_BATCHES = 2
_ROWS_A_CALL = 8  # a call from tf.data into Python costs a quarter as much as a row


def training_batches(
    row_at: Callable[[int], Row[np.ndarray]], steps: range, batch_size: int, rows: Sequence[int]
) -> Iterator[Row[np.ndarray]]:
    """Yields the given rows of each step's global batch: a host asks only for those on its own devices."""
    tf.config.set_visible_devices([], "GPU")  # accelerators belong to JAX
    example = row_at(steps.start * batch_size + rows[0])
    failures: list[Exception] = []

    def build(position: np.int64) -> Row[np.ndarray]:
        try:
            return row_at(int(position))
        except Exception as error:  # tf.data would print it and raise another type, so it is handed over by the side
            failures.append(error)
            return example

    def build_several(positions: Int[np.ndarray, " rows"]) -> list[np.ndarray]:
        return [np.stack(field) for field in zip(*map(build, positions), strict=True)]

    def build_tensors(positions: tf.Tensor) -> tuple[tf.Tensor, ...]:
        tensors = tf.numpy_function(build_several, [positions], [field.dtype for field in example], stateful=False)
        return tuple(tf.ensure_shape(own, (None, *field.shape)) for own, field in zip(tensors, example, strict=True))

    row_numbers = tf.constant(rows, tf.int64)
    dataset = (
        tf.data.Dataset.range(steps.start, steps.stop)
        .flat_map(lambda step: tf.data.Dataset.from_tensor_slices(step * batch_size + row_numbers).batch(_ROWS_A_CALL))
        .map(build_tensors, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)
        .rebatch(len(rows), drop_remainder=True)
        .prefetch(_PREFETCHED_BATCHES)
    )
    for fields in dataset.as_numpy_iterator():
        if failures:
            raise failures[0]
        yield Row(*fields)
