"""What Parquet's footer leaves out and its pages tell: their sizes, and a dictionary's longest string."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel

_DICTIONARY_PAGE = 2
_CODECS = {"SNAPPY": "snappy", "GZIP": "gzip", "BROTLI": "brotli", "ZSTD": "zstd", "LZ4": "lz4_raw"}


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
