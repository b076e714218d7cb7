"""From whatever the user passes as a source to its parts."""

import collections
import os
from typing import Any, NamedTuple

from fastsgd.core.errors import DataError
from fastsgd.core.pool import Pool
from fastsgd.io.base import Part
from fastsgd.io.discover import find_files
from fastsgd.io.files import File
from fastsgd.io.formats import agreed_format, check_format, open_file, open_stdin
from fastsgd.io.objects import dimensions, is_a, is_pair, open_object
from fastsgd.io.partitions import stored_names, with_partitions
from fastsgd.io.remote.urls import parse_url
from fastsgd.io.streams import is_stream, stream_part
from fastsgd.io.structs import with_fields
from fastsgd.io.text.dialect import Dialect


class _Options(NamedTuple):
    """What all the items of a source share."""

    format: str | None
    filesystem: Any
    dialect: Dialect


def open_source(
    source: Any, format: str | None = None, filesystem: Any = None, dialect: Dialect | None = None
) -> list[Part]:
    """The parts of a source, in order. It reads headers, but no rows.

    A list of strings is a list of paths; to pass labels that are strings, use `objects.open_object`.
    """
    check_format(format)
    parts = _open(source, _Options(format, filesystem, dialect or Dialect()))
    _refuse_stray_json(parts)
    return list(map(with_fields, parts))


def _refuse_stray_json(parts: list[Part]) -> None:
    """A note such as `stats.json` beside the shards is JSON Lines too, if it is written on one line."""
    notes = [part for part in parts if part.name.lower().endswith(".json")]
    if not notes or len(parts) == 1:
        return
    columns = {part: stored_names(schema) if (schema := part.layout().schema) else [] for part in parts}
    holders = collections.Counter(name for names in columns.values() for name in names)
    for part in notes:
        if all(holders[name] == 1 for name in columns[part]):
            raise DataError(
                f"{part.name} has no column in common with the other files. Choose the data files with a glob."
            )


def _open(source: Any, options: _Options) -> list[Part]:
    if isinstance(source, str | os.PathLike):
        return _open_path(os.fsdecode(source), options)
    if isinstance(source, list | tuple) and not is_pair(source):
        if not source:
            raise DataError("The list of sources is empty. Give at least one file, array or table.")
        if _is_source(source[0]):
            return [part for at, item in enumerate(source) for part in _open_item(item, at, options)]
    if is_a(source, "pyarrow.dataset", "Dataset"):
        from fastsgd.io.datasets import dataset_parts

        return dataset_parts(source)
    if (part := open_object(source)) is not None:
        return [part]
    if is_stream(source):
        return [stream_part(source)]
    raise DataError(
        f"A {type(source).__name__} is not a source of rows. Pass a path, an array, a sparse matrix, "
        "a table or data frame, or an iterable of record batches or (X, y) pairs."
    )


def _open_path(path: str, options: _Options) -> list[Part]:
    format, filesystem, dialect = options

    def open_one(file: File) -> Part:
        if file.entry is not None:
            from fastsgd.io.delta.part import delta_part

            agreed_format(file.name, "parquet", format)
            return delta_part(file)
        return with_partitions(open_file(file, format, dialect), file)

    if path == "-":
        return [open_stdin(format, dialect)]
    if filesystem is None and parse_url(path) is None:
        return [open_one(file) for file in find_files(path)]
    from fastsgd.io.remote import discover

    def surveyed(file: File) -> Part:
        part = open_one(file)
        part.layout()
        return part

    # Each file's header takes several requests, nearly all of whose time is waiting. The first sets the pattern.
    first, *others = discover.find_files(path, filesystem)
    with Pool(8, "fastsgd-remote") as pool:
        return [surveyed(first), *pool.map(surveyed, others)]


def _is_source(item: object) -> bool:
    """Whether a list's item is a source of its own, rather than a row or a value."""
    if isinstance(item, str | os.PathLike) or dimensions(item) >= 2:
        return True
    if getattr(getattr(item, "dtype", None), "names", None):
        return dimensions(item) == 1
    return dimensions(item) == 0 and (is_stream(item) or is_a(item, "pyarrow.dataset", "Dataset"))


def _open_item(item: Any, at: int, options: _Options) -> list[Part]:
    name = f"item {at + 1:,} of the list"
    if not _is_source(item):
        raise DataError(f"{name} is a {type(item).__name__} with no rows and columns, unlike the first.")
    part = open_object(item, name)
    return _open(item, options) if part is None else [part]
