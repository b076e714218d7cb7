"""A Parquet file's columns, marked with what pyarrow's reading of their types leaves out."""

import base64
import contextlib
import functools
from typing import Any

import pyarrow as pa

from fastsgd.io.columns import stored_schema
from fastsgd.io.marks import Mark
from fastsgd.io.spelling import innermost


def schema_of(name: str, reader: Any) -> pa.Schema:
    schema, footer = reader.schema_arrow, reader.metadata
    marks: dict[Mark, list[str]] = {"uuid": [], "int96": []}
    marks["categories"] = _dictionaries((footer.metadata or {}).get(b"ARROW:schema", b""))
    if doubtful := _doubtful(schema):
        for leaf, path in enumerate(reader.column_paths):
            if path[0] in doubtful and (stored := footer.schema.column(leaf)).physical_type == "INT96":
                marks["int96"].append(path[0])
            elif path[0] in doubtful and stored.logical_type.type == "UUID":
                marks["uuid"].append(path[0])
    return stored_schema(name, schema, marks)


def _doubtful(schema: pa.Schema) -> set[str]:
    kinds = zip(schema.names, map(innermost, schema.types), strict=True)
    return {name for name, kind in kinds if isinstance(kind, pa.TimestampType | pa.FixedSizeBinaryType)}


@functools.lru_cache(maxsize=2)
def _dictionaries(written: bytes) -> list[str]:
    """The columns that were dictionaries when they were written. pyarrow restores only those of strings."""
    with contextlib.suppress(ValueError, OSError, pa.ArrowException):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        return [
            name
            for name, kind in zip(schema.names, schema.types, strict=True)
            if pa.types.is_dictionary(kind)
        ]
    return []
