"""Decoding a row group's columns in step: on several threads, or in bundles through a temporary file."""

import array
import contextlib
import os
from collections.abc import Generator, Iterator
from typing import Any

import pyarrow as pa

from fastsgd.core.pool import Pool, shared_map
from fastsgd.core.scratch import nameless_file, writing_temporary
from fastsgd.io.allowance import allowance
from fastsgd.io.base import Request
from fastsgd.io.parquet.costs import ColumnCost, ReadPlan, bundles, share_out
from fastsgd.io.spool import serialize

# The same rows of several sets of columns.
Pieces = list[pa.RecordBatch]


def _exact_batches(reader: Any, group: int, columns: list[ColumnCost], rows: int) -> Iterator[pa.RecordBatch]:
    """Batches of exactly this many rows, but for the last. pyarrow may end one early."""
    leaves = [leaf for column in columns for leaf in column.leaves]
    held: Pieces = []
    for batch in reader.iter_batches(rows, [group], column_indices=leaves, use_threads=False):
        held.append(batch)
        if sum(map(len, held)) >= rows:
            whole = batch if len(held) == 1 else pa.concat_batches(held)
            held = [whole.slice(rows)] if len(whole) > rows else []
            yield whole.slice(0, rows) if held else whole
    if held:
        yield held[0] if len(held) == 1 else pa.concat_batches(held)


def decode_together(
    reader: Any, group: int, columns: list[ColumnCost], rows: int, threads: int
) -> Generator[Pieces, None, None]:
    """The caller's thread decodes one share of the columns, and a pool of ours the rest.

    pyarrow's own pool is not used: it is the whole process's, and has a size of its own.
    """
    shares = [_exact_batches(reader, group, share, rows) for share in share_out(columns, threads)]
    with Pool(max(1, len(shares) - 1), "fastsgd-parquet") as pool:
        while True:
            pieces: list[Any] = list(shared_map(pool, len(shares), lambda share: next(share, None), shares))
            if all(piece is None for piece in pieces):
                return
            if len({piece and len(piece) for piece in pieces}) > 1:
                raise EOFError("its columns differ in length")
            yield pieces


def decode_in_bundles(
    reader: Any, group: int, reading: ReadPlan, request: Request
) -> Generator[Pieces, None, None]:
    """For columns too many to have open at once: decode a few at a time to disk, then read back by rows."""
    # Spilled batches are several chunks long, so that each column's piece is worth its overhead.
    size = max(request.chunk_bytes, reading.batch_rows * sum(column.row_bytes for column in reading.columns))
    rows = reading.batch_rows * max(1, min(8, int(allowance(request) / (4 * size))))
    spill = nameless_file(request.temp_dir)
    try:
        places = []
        for bundle in bundles(reading.columns, allowance(request) / 2):
            ends = array.array("q", [spill.tell()])
            with contextlib.closing(decode_together(reader, group, bundle, rows, request.threads)) as batches:
                for pieces in batches:
                    content = serialize(joined(pieces))
                    with writing_temporary(request.temp_dir):
                        spill.write(content)
                        spill.flush()
                    ends.append(spill.tell())
            places.append(ends)
            pa.default_memory_pool().release_unused()
        if len(set(map(len, places))) > 1:
            raise EOFError("its columns differ in length")
        for at in range(len(places[0]) - 1):
            stored = (os.pread(spill.fileno(), ends[at + 1] - ends[at], ends[at]) for ends in places)
            yield [pa.ipc.open_stream(content).read_next_batch() for content in stored]
    finally:
        with contextlib.suppress(OSError):  # Closing tries again to write what a full disk refused.
            spill.close()


def joined(pieces: Pieces) -> pa.RecordBatch:
    if len(pieces) == 1:
        return pieces[0]
    if len(set(map(len, pieces))) > 1:
        raise EOFError("its columns differ in length")
    names = [name for piece in pieces for name in piece.schema.names]
    return pa.RecordBatch.from_arrays([column for piece in pieces for column in piece.columns], names)
