"""Tables in RAM: pyarrow's, and the frames of pandas and Polars. None is copied whole."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.io.addressable import AddressablePart, Ranges, gather
from fastsgd.io.base import Chunk, Layout, Request
from fastsgd.io.columns import batch_of, check_names, column_of, requested
from fastsgd.io.marks import with_marks

Column: TypeAlias = pa.Array | pa.ChunkedArray | NDArray[Any]


class TablePart(AddressablePart):
    """Columns that are Arrow arrays, or NumPy arrays that become Arrow's a chunk at a time."""

    in_memory = True

    def __init__(
        self,
        name: str,
        names: list[str] | None,
        columns: list[Column],
        rows: int,
        schema: pa.Schema | None = None,
    ) -> None:
        self.name, self.rows = name, rows
        self._names = [f"c{number}" for number in range(len(columns))] if names is None else names
        check_names(name, self._names)
        by_name = dict(zip(self._names, columns, strict=True))
        self._numpy = {key: column for key, column in by_name.items() if isinstance(column, np.ndarray)}
        self._arrow = pa.Table.from_pydict(
            {key: column for key, column in by_name.items() if key not in self._numpy}
        )
        if schema is None:
            types = [column_of(c[:0]).type if isinstance(c, np.ndarray) else c.type for c in columns]
            schema = pa.schema(zip(self._names, types, strict=True))
        self._layout = Layout("table", with_marks(schema), named=names is not None)
        self.row_bytes = sum(column.nbytes for column in columns) / max(rows, 1)

    def layout(self) -> Layout:
        return self._layout

    def take(
        self, starts: Ranges, lengths: Ranges, request: Request, into: NDArray[Any] | None = None
    ) -> Chunk:
        origin, rows = self.origin(starts, lengths), int(lengths.sum())
        names = requested(self.name, self._names, request)
        table = self._arrow.select([name for name in names if name not in self._numpy])
        if table.num_columns:
            pieces = map(table.slice, starts.tolist(), lengths.tolist())
            table = pa.concat_tables([table.slice(0, 0), *pieces])
        arrays = [
            column_of(gather(self._numpy[name], starts, lengths))
            if name in self._numpy
            else _joined(table[name])
            for name in names
        ]
        return Chunk(rows, origin, columns=batch_of(arrays, names, rows))


def _joined(column: pa.ChunkedArray) -> pa.Array:
    chunks = [chunk for chunk in column.chunks if len(chunk)]
    if len(chunks) <= 1:
        return chunks[0] if chunks else pa.nulls(0, column.type)
    try:
        return pa.concat_arrays(chunks)
    except pa.ArrowInvalid:
        if not pa.types.is_dictionary(column.type):
            raise
        # The dictionaries together have more entries than their codes can number.
        return pa.concat_arrays([chunk.dictionary_decode() for chunk in chunks])


def arrow_part(table: Any, name: str = "the table") -> TablePart:
    """A pyarrow Table or RecordBatch; or an array, which is one column without a name."""
    if isinstance(table, pa.Array | pa.ChunkedArray):
        if not pa.types.is_struct(table.type):
            return TablePart(name, None, [table], len(table))
        table = pa.Table.from_struct_array(table)
    return TablePart(name, table.schema.names, table.columns, table.num_rows, table.schema)


def polars_part(frame: Any, name: str = "the data frame") -> TablePart:
    import polars

    if isinstance(frame, polars.Series):
        frame = frame.to_frame()
    # Column by column, as exporting a frame first copies each into one piece.
    return TablePart(name, frame.columns, list(map(_polars_column, frame.get_columns())), frame.height)


def _polars_column(series: Any) -> Column:
    kind = str(series.dtype)
    # Exported, Python objects would be their addresses. Arrow has no integers of 128 bits.
    if kind in ("Object", "Int128", "UInt128"):
        return object_column(np.fromiter(series, object, len(series)))
    return pa.chunked_array(series)


def object_column(values: NDArray[Any]) -> pa.Array:
    """Python objects as one Arrow type, or else as their text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array(np.where(np.equal(values, np.array(None)), values, values.astype(str)), pa.string())


def pandas_part(frame: Any, name: str = "the data frame") -> TablePart:
    """The index is left out. As in scikit-learn, columns have names only if those are strings."""
    if frame.ndim == 1:
        frame = frame.to_frame()
    named = any(isinstance(label, str | tuple) for label in frame.columns)
    columns = [_pandas_column(series) for _, series in frame.items()]
    return TablePart(name, [str(label) for label in frame.columns] if named else None, columns, len(frame))


def _pandas_column(series: Any) -> Column:
    if hasattr(series.dtype, "fill_value"):  # A sparse column, which Arrow has no form for.
        series = series.sparse.to_dense()
    if isinstance(series.dtype, np.dtype) and series.dtype != object:
        return series.to_numpy()
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Objects of several types, such as codes 7 and "7a".
        return pa.array(series.astype("string"), from_pandas=True)
