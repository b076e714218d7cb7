"""A source of rows, with the roles of its columns."""

import dataclasses
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, SettingError, option
from fastsgd.io.addressable import AddressablePart
from fastsgd.io.base import Part
from fastsgd.io.formats import check_format
from fastsgd.io.objects import open_object
from fastsgd.io.partitions import PartitionedPart
from fastsgd.io.remote.urls import public_name
from fastsgd.io.resolve import open_source
from fastsgd.io.roles import Column, Roles
from fastsgd.io.spelling import spelled
from fastsgd.io.text.dialect import Dialect

Columns = Column | Iterable[Column] | None


class Dataset:
    """Data to train on, evaluate or score. Making one reads no rows.

    `source` is a path, folder, glob or URL, or a list of them; an array, memmap or sparse matrix; a table or data
    frame; or an iterable of record batches or `(X, y)` pairs, or a function that returns one. Labels are the
    column `label`, or `y`: an array or a `.npy` path. A column goes by name or by position. docs/data.md
    describes every option.

    >>> Dataset("clicks/", label="clicked", ignore=["id"])
    <Dataset clicks/, label='clicked'>
    """

    def __init__(
        self,
        source: Any,
        y: Any = None,
        *,
        label: Column | None = None,
        positive: Any = None,
        weight: Any = None,
        features: Columns = None,
        ignore: Columns = None,
        numeric: Columns = None,
        categorical: Columns = None,
        text: Columns = None,
        format: str | None = None,
        header: bool | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        quote: str | None = None,
        encoding: str | None = None,
        skip_rows: int | None = None,
        na_values: Iterable[str] | None = None,
        day_first: bool | None = None,
        on_bad_row: str = "error",
        filesystem: Any = None,
    ) -> None:
        if y is not None and label is not None:
            raise SettingError(f"Give the labels as {option('y')} or as {option('label')}, not both.")
        if on_bad_row not in ("error", "skip"):
            raise SettingError(f"{option('on_bad_row', on_bad_row)} is not valid. It must be error or skip.")
        check_format(format)
        weight_is_column = isinstance(weight, numbers.Integral) or (
            isinstance(weight, str) and not _is_npy(weight)
        )
        self._source, self._y, self._format = source, y, format
        self._dialect = Dialect(header, delimiter, decimal, quote, encoding, skip_rows, na_values, day_first)
        self._filesystem = filesystem
        self._weights = None if weight_is_column else weight
        self._positive = positive.item() if isinstance(positive, np.generic) else positive
        self._skip_bad = on_bad_row == "skip"
        self._roles = Roles(
            label=None if label is None else _column(label, "label"),
            weight=_column(weight, "weight") if weight_is_column else None,
            features=None if features is None else _columns(features, "features"),
            ignore=_columns(ignore, "ignore"),
            numeric=_columns(numeric, "numeric"),
            categorical=_columns(categorical, "categorical"),
            text=_columns(text, "text"),
            separate_labels=y is not None,
        )
        self._streams: list[Part] | None = None

    def __repr__(self) -> str:
        source = self._source
        shown = (
            public_name(os.fsdecode(source))
            if isinstance(source, str | os.PathLike)
            else f"of {type(source).__name__}"
        )
        return (
            f"<Dataset {shown}"
            + ("" if self._roles.label is None else f", label={self._roles.label!r}")
            + ">"
        )

    def _open(self, expected: Sequence[str] = (), **options: Any) -> list[Part]:
        """Find the parts afresh, so that nothing stale is ever read. `options` replace those of the dialect."""
        names = (*self._roles.names, *expected)
        dialect = dataclasses.replace(self._dialect, expected_names=names, **options)
        parts = self._streams or open_source(self._source, self._format, self._filesystem, dialect)
        if any(part.once for part in parts):
            self._streams = parts
        return list(map(spelled, parts))

    def _open_labels(self) -> list[AddressablePart]:
        return _open_separate(self._y, "y", self._filesystem)

    def _open_weights(self) -> list[AddressablePart]:
        return _open_separate(self._weights, "weight", self._filesystem)


def as_dataset(data: Any) -> Dataset:
    return data if isinstance(data, Dataset) else Dataset(data)


def _column(value: Any, role: str) -> Column:
    if isinstance(value, str):
        return value
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    hint = f" An array of labels goes in {option('y')}." if role == "label" else ""
    raise SettingError(
        f"{option(role)} takes a column's name or position, not a {type(value).__name__}.{hint}"
    )


def _columns(values: Columns, role: str) -> tuple[Column, ...]:
    if values is None:
        return ()
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(_column(value, role) for value in (values if several else [values]))  # type: ignore[union-attr]


def _is_npy(path: str) -> bool:
    return public_name(path).endswith(".npy")


def _open_separate(values: Any, role: str, filesystem: Any) -> list[AddressablePart]:
    """Labels or weights that are separate from the features."""
    if values is None:
        return []
    paths = values if isinstance(values, list | tuple) else [values]
    if isinstance(values, str) or (
        paths
        and all(isinstance(path, os.PathLike) or (isinstance(path, str) and _is_npy(path)) for path in paths)
    ):
        if isinstance(values, str) and not _is_npy(values) and not os.path.exists(values):
            raise DataError(
                f"{public_name(values)}: no such .npy file. To name a column, use {option('label')}."
            )
        found = open_source(values, filesystem=filesystem)
        parts: list[Any] = [part.inner if isinstance(part, PartitionedPart) else part for part in found]
    elif paths is values and all(hasattr(piece, "shape") for piece in paths) and np.size(paths[:1]) > 1:
        parts = [open_object(piece, f"item {at + 1:,} of {role}") for at, piece in enumerate(paths)]
    else:
        parts = [open_object(values, role)]
    for part in parts:
        if not isinstance(part, AddressablePart):
            raise DataError(f"{option(role)} must be an array or a .npy file.")
        layout = part.layout()
        if layout.kind == "sparse" or (layout.width if layout.schema is None else len(layout.schema)) != 1:
            raise DataError(f"{part.name} has more than one value a row. Give a single column.")
    return parts
