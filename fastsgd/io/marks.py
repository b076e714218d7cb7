"""What is known of a table's columns beyond their types. It travels in the metadata of the table's schema."""

import contextlib
import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pyarrow as pa

Mark = Literal[
    "row index",  # written by a data frame, under no name of the user's
    "named index",
    "categories",  # numbers that are codes
    "key",  # of a hive folder below the path that the user gave
    "outer key",  # there only where it is named: a key in that path, a struct's field, or pandas' index
    "text",  # free text, as its format declares
    "label",  # a format's own labels
    "codes",  # digits in a text file that are no numbers, as leading zeros show
    "offsets",  # times in a text file that are on another clock than UTC's
    "uuid",
    "int96",
    "respelled",  # its tokens are not those that models of format 1 hash
]
Marks = Mapping[Mark, tuple[str, ...]]
_KEY = b"fastsgd"


def marks_of(schema: pa.Schema | None) -> Marks:
    metadata = (None if schema is None else schema.metadata) or {}
    return _parsed(metadata.get(_KEY), metadata.get(b"pandas"))


def marked(schema: pa.Schema | None, *marks: Mark) -> list[str]:
    """The columns that have any of these marks."""
    found = marks_of(schema)
    names = dict.fromkeys(name for mark in marks for name in found.get(mark, ()))
    return [name for name in names if schema.get_field_index(name) >= 0]  # type: ignore[union-attr]


def with_marks(schema: pa.Schema, *more: Mapping[Mark, Iterable[str]]) -> pa.Schema:
    """The schema with its own marks and these, and no other metadata."""
    found: dict[Mark, list[str]] = {}
    for marks in (marks_of(schema), *more):
        for mark, names in marks.items():
            if names := list(names):
                found[mark] = list(dict.fromkeys([*found.get(mark, ()), *names]))
    return schema.with_metadata({_KEY: json.dumps(found)}) if found else schema.remove_metadata()


@functools.lru_cache(maxsize=8)
def _parsed(own: bytes | None, pandas: bytes | None) -> Marks:
    """Metadata that cannot be understood marks nothing."""
    marks: dict[Any, tuple[str, ...]] = {}
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        marks |= {mark: tuple(map(str, names)) for mark, names in json.loads(own or "{}").items()}
    with contextlib.suppress(ValueError, TypeError, KeyError):
        frame = json.loads(pandas or "{}")
        marks["named index"] = tuple(name for name in frame["index_columns"] if isinstance(name, str))
        marks["categories"] = tuple(
            str(column["field_name"]) for column in frame["columns"] if column["pandas_type"] == "categorical"
        )
    return marks
