"""Writes one ArrayRecord file, whole or not at all."""

import contextlib
from collections.abc import Callable, Iterator

from array_record.python.array_record_module import ArrayRecordWriter
from etils import epath

from flexrel_jax.input_pipeline.support.files import replacing, writing


@contextlib.contextmanager
def shard_writer(path: epath.Path) -> Iterator[Callable[[bytes], None]]:
    """Yields a function that adds an entry to the shard, which appears at `path` when the block finishes."""
    with replacing(path) as partial:
        writer = ArrayRecordWriter(str(partial), "group_size:1,uncompressed")

        def write(entry: bytes) -> None:
            with writing(path, RuntimeError):
                writer.write(entry)

        yield write
        with writing(path, RuntimeError):
            writer.close()
