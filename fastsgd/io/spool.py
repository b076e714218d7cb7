"""Record batches set aside in a nameless temporary file."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa

from fastsgd.core.scratch import nameless_file, writing_temporary


def serialize(batch: pa.RecordBatch) -> pa.Buffer:
    """A batch as an Arrow stream of its own."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


class Spool:
    """Each batch keeps its own types. Add them all, then read them once."""

    def __init__(self, temp_dir: str | None) -> None:
        self._temp_dir, self._file = temp_dir, nameless_file(temp_dir)

    def add(self, batch: pa.RecordBatch) -> None:
        data = serialize(batch)
        with writing_temporary(self._temp_dir):
            self._file.write(data.size.to_bytes(8, "little"))
            self._file.write(data)
            self._file.flush()

    def batches(self) -> Iterator[pa.RecordBatch]:
        self._file.seek(0)
        while size := int.from_bytes(self._file.read(8), "little"):
            data = pa.allocate_buffer(size)
            self._file.readinto(memoryview(data))  # type: ignore[attr-defined]
            yield pa.ipc.open_stream(data).read_next_batch()
        self.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # On a full disk, closing tries the failed write again.
            self._file.close()
