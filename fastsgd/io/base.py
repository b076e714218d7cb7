"""What every reader provides: a `Part` of a source, its `Block`s, and the `Chunk`s read from one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, quoted
from fastsgd.core.rows import RowNumbers

Use = Literal["number", "string", "any", "label", "kept", "converted", "written"]  # See `Request.columns`.
# The largest sparse index. A model holds 16 bytes for every index up to the largest it has seen.
MAX_SPARSE_INDEX = 2**31 - 2


@dataclass(frozen=True)
class Origin:
    """Where a chunk's rows came from, so that an error can name the place."""

    name: str
    first: int = 0  # rows (or lines) of the part that precede the chunk
    unit: Literal["row", "line"] = "row"
    # Each row's distance from `first`, where rows are not consecutive: comments, blank or quoted lines.
    offsets: NDArray[np.integer[Any]] | RowNumbers | None = None

    def place(self, row: int, column: str | None = None) -> str:
        """Such as `clicks.csv, line 48,211, column "price"`. Rows and lines count from 1."""
        number = self.first + 1 + int(row if self.offsets is None else self.offsets[row])
        return f"{self.name}, {self.unit} {number:,}" + (
            "" if column is None else f", column {quoted(column)}"
        )

    def error(self, row: int, problem: str, column: str | None = None) -> DataError:
        return DataError(f"{self.place(row, column)}: {problem}")


class Sparse(NamedTuple):
    """Rows in CSR form. Every index is at most `MAX_SPARSE_INDEX`, and `indptr` starts at 0."""

    indptr: NDArray[np.int64]
    indices: NDArray[np.uint32]
    values: NDArray[np.floating[Any]]


class Terms(NamedTuple):
    """Rows of named features, in CSR form. A name may repeat within a row, and `indptr` starts at 0."""

    indptr: NDArray[np.int64]
    names: pa.Array  # strings: `namespace^feature`
    values: NDArray[np.float64]


class BadRows(NamedTuple):
    """The rows of a chunk that could not be read. Each is there as a placeholder, null or empty."""

    mask: NDArray[np.bool_]
    first: str  # the place and the fault of the first


@dataclass(frozen=True)
class Chunk:
    """Some rows as their format holds them. A chunk owns its memory: no later read overwrites it."""

    rows: int
    origin: Origin
    columns: pa.RecordBatch | None = None
    matrix: NDArray[Any] | None = None
    sparse: Sparse | None = None
    # Set by formats that carry labels and weights apart from the features. A null is a missing label.
    labels: pa.Array | NDArray[Any] | None = None
    weights: NDArray[Any] | None = None
    terms: Terms | None = None
    dense: NDArray[np.float64] | None = None  # the columns of `Request.dense`, with NaN for what is missing
    bad: BadRows | None = None  # only under `Request.skip_bad`, and only if there are some


@dataclass(frozen=True)
class Layout:
    """What a part holds, known from its header or its first rows."""

    kind: Literal["table", "matrix", "sparse", "terms"]
    schema: pa.Schema | None = None  # a table's columns; those that come beside terms
    width: int | None = None  # a matrix's columns; a sparse part's, if it declares them
    dtype: np.dtype[Any] | None = None  # a matrix's element type
    named: bool = True  # False where the columns have no names of their own, and go by c0, c1, ...
    labelled: bool = False  # whether chunks come with `labels`
    weighted: bool = False  # whether sparse rows come with `weights`


class Block(NamedTuple):
    """A stretch of a part that can be read without the others, such as a row group."""

    number: int
    first: int = 0  # rows of the part that precede it
    rows: int | None = None  # None where only reading it would tell


@dataclass(frozen=True)
class Request:
    """What to read, and what the reader may use."""

    # A table's columns to read, each with how it will be used; None for all. Formats with types of their
    # own ignore the use. Text formats parse a "number" to float64, leave a "string" as it was written,
    # and give an "any" the type in the layout's schema, or float64 where an int64 column meets a fraction.
    # The other uses matter only to delimited text, whose `cells.convert` describes them.
    columns: Mapping[str, Use] | None = None
    chunk_bytes: int = 2_000_000  # the size to aim for, once decoded
    block_bytes: int = 0  # a block no larger may be one chunk, and is then decoded beside other blocks
    memory: int = 64_000_000  # for the reader's own state, besides the chunks it has handed out
    threads: int = 1
    temp_dir: str | None = None
    skip_bad: bool = False  # whether a line that cannot be read is marked in `Chunk.bad`, or raises
    # Whether the part's own labels are needed, if that is known. It settles text that reads with or without.
    own_labels: bool | None = None
    first_spelling: bool = False  # whether UUIDs and the like are wanted as the first release hashed them
    every_column: bool = False  # whether a column that the layout does not show would be wanted too
    # Columns to read as one matrix of numbers, from a part that `gives_dense`. Some may be in `columns` too.
    dense: tuple[str, ...] = ()

    @property
    def range_bytes(self) -> int:
        """`chunk_bytes` for a part that gives any range of rows. Such chunks are read side by side, as blocks are."""
        return max(self.chunk_bytes, self.block_bytes // 2)


# The rest of the work on one chunk. A reader does in order what must be (reading, cutting at line ends),
# and leaves the costly part to this function, which any thread may call, once, in any order.
Deferred = Callable[[], Chunk]


class Part(ABC):
    """One file, array, table or stream of a source. Creating it reads no rows."""

    name: str  # for messages
    file: Any = None  # the `File` that it reads, if it is one
    once: bool = False  # whether reading spends it
    heeds: tuple[str, ...] = ()  # the options for text that it applies
    addressable: bool = False  # whether `take` works; the part is then one block, of known rows
    in_memory: bool = False  # whether the caller holds its rows in RAM, so that views of them cost nothing

    @abstractmethod
    def layout(self) -> Layout:
        """What it holds. Cheap after the first call, and it spends no rows of a stream."""

    def gives_dense(self) -> bool:
        """Whether it is a table so wide that any work for each column of each chunk would take most of the time."""
        return False

    def blocks(self) -> list[Block]:
        """Its blocks, in order."""
        return [Block(0)]

    @abstractmethod
    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        """A block's chunks, in order. Closing the generator releases all that it opened.

        Chunks already handed out stay valid, and several blocks may be read at once from several threads.
        """

    def take(
        self,
        starts: NDArray[np.int64],
        lengths: NDArray[np.int64],
        request: Request,
        into: NDArray[Any] | None = None,
    ) -> Chunk:
        """The rows of these ranges, as one chunk. One range of an `in_memory` part is a view if it can be.

        `into` is a C-ordered array of the result's shape and the layout's dtype. A part that can read
        straight into it does, and returns it as the chunk's matrix.
        """
        raise NotImplementedError
