"""The files that hold a TFDS dataset's entries. Both kinds can be read in any order, and ArrayRecord is written."""

import contextlib
import os
import pathlib
import struct
import weakref
from collections.abc import Callable, Iterator

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter
from etils import epath

from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.input_pipeline.support.files import replacing, writing

# In a TFRecord file, an entry comes after its length and a checksum, and before another checksum.
_TFRECORD_HEADER = struct.Struct("<QI")
_TFRECORD_FOOTER_BYTES = 4


class DamagedShard(InputError):
    """The file was read, and is not a whole shard. The message gives only the cause."""


class ArrayRecordShard:
    """An open ArrayRecord file, which gives its entries by number. Threads may share it."""

    def __init__(self, path: pathlib.Path) -> None:
        path.open("rb").close()  # the library would not say that a file is missing or forbidden
        no_reading_ahead = "readahead_buffer_size:0,max_parallelism:0"
        self._reader = ArrayRecordReader(str(path), no_reading_ahead, file_reader_buffer_size=32 * 1024)
        if not self._reader.ok():
            raise DamagedShard("it has no index")

    def __getitem__(self, number: int) -> bytes:
        try:
            (entry,) = self._reader.read([number])
        except (RuntimeError, IndexError) as error:
            raise DamagedShard(str(error)) from error
        return entry


class TFRecordShard:
    """An open TFRecord file, likewise. It has no index, so opening it hops from each entry to the next."""

    def __init__(self, path: pathlib.Path) -> None:
        self._file = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._file)
        self._extents = []
        file_size = os.fstat(self._file).st_size
        end = 0
        while end + _TFRECORD_HEADER.size <= file_size:
            length, _ = _TFRECORD_HEADER.unpack(os.pread(self._file, _TFRECORD_HEADER.size, end))
            start = end + _TFRECORD_HEADER.size
            self._extents.append((start, length))
            end = start + length + _TFRECORD_FOOTER_BYTES
        if end != file_size:
            raise DamagedShard("it ends inside an entry")

    def __getitem__(self, number: int) -> bytes:
        if number >= len(self._extents):
            raise DamagedShard(f"it has only {len(self._extents)} entries")
        start, length = self._extents[number]
        return os.pread(self._file, length, start)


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
