"""What decoding a row group will cost, and so how to read it: rows a batch, dictionaries, bundles.

The footer leaves out the sizes of pages and the longest string of a dictionary, so those are read from the pages.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.io.allowance import allowance
from fastsgd.io.base import Request

_DICTIONARY_PAGE = 2
_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4_raw"}
_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 20}
_MAX_BATCH_ROWS, _CACHED_BYTES = 2**17, 4_000_000
_ALLOCATOR_OVERHEAD = 1.2
_THREAD_BYTES = 12_000_000  # what pyarrow's allocator keeps for each thread that decodes
_READER_BYTES = 16_000  # the fixed cost of an open column
_ARRAY_BYTES = 600  # what a column of a batch costs however short it is, so that fewer values save nothing
_USUAL_DICTIONARY_LIMIT = 2**20  # Past this, writers store the rest of a chunk's values plainly.
_WORST_BATCH = 4  # how far past the aim a batch may go, if every row holds a dictionary's longest string


class Page(NamedTuple):
    dictionary: bool
    size: int
    compressed_size: int
    values: int


def first_offset(chunk: Any) -> int:
    """Where a column chunk starts. Some writers give 0 for an offset that does not apply."""
    return min((at for at in (chunk.dictionary_page_offset, chunk.data_page_offset) if at), default=0)


def read_page_header(stream: pa.NativeFile, offset: int) -> Page:
    """The leading integers of a page header, which is a struct in Thrift's compact encoding."""
    data = iter(stream.read_at(48, offset))

    def integer() -> int:
        value = 0
        for shift, byte in enumerate(data):
            value |= (byte & 127) << 7 * shift
            if byte < 128:
                break
        return value >> 1

    numbers = []
    while next(data, 0) & 15 == 5:  # A field of 32 bits. What ends the run opens the struct for this kind.
        numbers.append(integer())
    if len(numbers) < 3 or next(data, 0) != 0x15:
        raise OSError(f"there is no page header at byte {offset:,}")
    return Page(numbers[0] == _DICTIONARY_PAGE, numbers[1], numbers[2], integer())


def longest_entry(stream: pa.NativeFile, chunk: Any, page: Page) -> int:
    """The length of the longest string in a chunk's dictionary, or a bound on it."""
    start = chunk.data_page_offset - page.compressed_size
    if start <= first_offset(chunk) or chunk.compression not in (*_CODECS, "UNCOMPRESSED"):
        return page.size
    content = stream.read_at(page.compressed_size, start)
    try:
        if chunk.compression in _CODECS:
            content = pa.decompress(content, page.size, _CODECS[chunk.compression], asbytes=True)
    except (OSError, pa.ArrowException):  # Hadoop's framing of LZ4; or damage, which decoding will report.
        return page.size
    return min(page.size, _longest(np.frombuffer(content, np.uint8)))


@bare_kernel
def _longest(page: NDArray[np.uint8]) -> int:
    at, longest = 0, 0
    while at + 4 <= len(page):
        length = 0
        for byte in range(4):
            length |= int(page[at + byte]) << 8 * byte
        at, longest = at + 4 + length, max(longest, length)
    return longest


@dataclass
class ColumnCost:
    """One top-level column of a row group."""

    name: str
    leaves: list[int]
    row_bytes: float = 0  # once decoded, on average
    worst_row_bytes: float = 0
    reader_bytes: float = 0  # held for as long as the column is open
    work: int = 0  # for sharing columns among threads
    as_dictionary: bool = False
    chunks: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class ReadPlan:
    columns: list[ColumnCost]
    batch_rows: int

    @property
    def reader_bytes(self) -> float:
        return sum(column.reader_bytes for column in self.columns)


def afford_threads(request: Request) -> Request:
    """The request with the threads that a quarter of its memory pays for, and the memory that is left."""
    others = min(request.threads - 1, request.memory // (4 * _THREAD_BYTES))
    return replace(request, threads=1 + others, memory=request.memory - others * _THREAD_BYTES)


def plan_reading(
    stream: pa.NativeFile, group: Any, columns: list[ColumnCost], request: Request, buffer_bytes: int
) -> ReadPlan:
    rows = group.num_rows
    for column in columns:
        column.chunks = [group.column(leaf) for leaf in column.leaves]
        for chunk in column.chunks:
            stored = chunk.total_uncompressed_size
            size = _VALUE_BYTES.get(chunk.physical_type) or 16 + stored / max(chunk.num_values, 1)
            # A value in a list is decoded beside its levels, and copied once more.
            column.row_bytes += size * chunk.num_values / rows + (4 if chunk.num_values > rows else 0)
            column.work += stored + chunk.num_values
            # At the most, the whole chunk is one page: as stored, decompressed, and as a dictionary.
            column.reader_bytes += (
                _fixed_bytes(chunk, buffer_bytes) + chunk.total_compressed_size + 3 * stored
            )
    batch_rows = _batch_rows(columns, request)
    for column in columns:
        wanted = (request.columns or {}).get(column.name) == "string" and "." not in _inner_path(column)
        for chunk in column.chunks:
            if chunk.physical_type in ("BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY") and chunk.num_values:
                _size_strings(stream, chunk, column, rows, batch_rows, wanted, request)
    if sum(column.reader_bytes for column in columns) > allowance(request):
        _size_readers(stream, columns, buffer_bytes)
    return ReadPlan(columns, _batch_rows(columns, request))


def _fixed_bytes(chunk: Any, buffer_bytes: int) -> int:
    return _READER_BYTES + min(buffer_bytes, chunk.total_compressed_size)


def _inner_path(column: ColumnCost) -> str:
    return column.chunks[0].path_in_schema[len(column.name) :]


def _batch_rows(columns: list[ColumnCost], request: Request) -> int:
    usual = sum(column.row_bytes for column in columns)
    worst = max((column.worst_row_bytes for column in columns), default=0)
    aim = max(
        request.chunk_bytes,
        min(request.block_bytes, _CACHED_BYTES),
        min(_ARRAY_BYTES * len(columns), request.memory / 4),
    )
    return max(1, min(_MAX_BATCH_ROWS, int(aim / max(usual, worst / _WORST_BATCH, 1))))


def _size_strings(
    stream: pa.NativeFile,
    chunk: Any,
    column: ColumnCost,
    rows: int,
    batch_rows: int,
    wanted: bool,
    request: Request,
) -> None:
    """The footer gives the size of strings as stored, where one may stand for a million."""
    per_row, stored = chunk.num_values / rows, chunk.total_uncompressed_size
    wanted = wanted and chunk.physical_type == "BYTE_ARRAY"
    if wanted and rows <= batch_rows and stored < _USUAL_DICTIONARY_LIMIT and chunk.has_dictionary_page:
        column.as_dictionary, column.row_bytes = True, min(column.row_bytes, 8 * per_row + stored / rows)
        return
    page = read_page_header(stream, first_offset(chunk))
    if not page.dictionary:
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each string may repeat all of the one before it.
            column.worst_row_bytes += per_row * min(page.size, 4096)
        return
    wanted = wanted and _dictionary_stays_small(chunk, page)
    # Each batch gets its own copy of the dictionary, which pays only if that is the smaller of the two.
    if wanted and page.values <= batch_rows:
        column.as_dictionary = True
        column.row_bytes = min(column.row_bytes, 8 * per_row + page.size / min(rows, batch_rows))
        return
    room = _WORST_BATCH * request.chunk_bytes / (batch_rows * per_row)
    longest = page.size if page.size <= room else longest_entry(stream, chunk, page)
    if wanted and longest > room:
        column.as_dictionary = True
        return
    column.row_bytes = max(column.row_bytes, per_row * page.size / max(page.values, 1))
    column.worst_row_bytes += per_row * longest


def _dictionary_stays_small(chunk: Any, page: Page) -> bool:
    """pyarrow adds every plainly stored value to the dictionary, and forgets none until the chunk ends."""
    data = chunk.total_uncompressed_size - page.size
    only_codes = data <= chunk.num_values * (page.values.bit_length() + 2) / 8 + 1024
    return only_codes and (page.size < _USUAL_DICTIONARY_LIMIT / 2 or data < _USUAL_DICTIONARY_LIMIT)


def _size_readers(stream: pa.NativeFile, columns: list[ColumnCost], buffer_bytes: int) -> None:
    """Replace the upper bounds by estimates from the first pages. Chunks of like size share one look."""
    seen: dict[tuple[str, int, bool], float] = {}
    for column in columns:
        column.reader_bytes = 0
        for chunk in column.chunks:
            stored = chunk.total_uncompressed_size
            like = (chunk.physical_type, (stored**4).bit_length(), chunk.has_dictionary_page)
            if like not in seen:
                seen[like] = _open_bytes(stream, chunk) if chunk.num_values else 0
            column.reader_bytes += _fixed_bytes(chunk, buffer_bytes) + seen[like] * (
                2 if column.as_dictionary else 1
            )


def _open_bytes(stream: pa.NativeFile, chunk: Any) -> float:
    first = read_page_header(stream, first_offset(chunk))
    if not first.dictionary:
        return max(first.size + first.compressed_size, min(2 * chunk.total_uncompressed_size, 2**20))
    data = read_page_header(stream, chunk.data_page_offset)
    # Pages of plain values, after the dictionary has filled up, are larger than those of codes.
    plain = min(chunk.total_uncompressed_size - first.size, _USUAL_DICTIONARY_LIMIT)
    largest = max(first.size, data.size, plain if first.size > _USUAL_DICTIONARY_LIMIT / 2 else 0)
    decoded = first.size + (16 * first.values if "BYTE_ARRAY" in chunk.physical_type else 0)
    pages = largest * (1 + chunk.total_compressed_size / max(chunk.total_uncompressed_size, 1))
    return _ALLOCATOR_OVERHEAD * (decoded + pages)


def share_out(columns: list[ColumnCost], threads: int) -> list[list[ColumnCost]]:
    """The columns in at most this many lists, of about equal work."""
    shares: list[list[ColumnCost]] = [[] for _ in range(min(threads, len(columns)))]
    loads = [0] * len(shares)
    for column in sorted(columns, key=lambda column: -column.work):
        least = loads.index(min(loads))
        shares[least].append(column)
        loads[least] += column.work
    return shares


def bundles(columns: list[ColumnCost], most_bytes: float) -> list[list[ColumnCost]]:
    """The columns in lists whose readers fit in memory together."""
    result: list[list[ColumnCost]] = [[]]
    held = 0.0
    for column in columns:
        if result[-1] and held + column.reader_bytes > most_bytes:
            result.append([])
            held = 0
        result[-1].append(column)
        held += column.reader_bytes
    return result
