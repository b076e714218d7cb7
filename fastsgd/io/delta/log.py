"""The files of a Delta table's latest version, and what its log says of each."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from fastsgd.core.errors import DataError, FastSGDError, import_extra, listing
from fastsgd.io.folders import Folders
from fastsgd.io.remote.urls import public_name

LOG = "_delta_log"
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType", "variantType-preview"),
}
_UUID_LENGTH = 20  # as it ends the path of a deletion vector, after the name of its folder


class Entry(NamedTuple):
    schema: pa.Schema
    mapping: str  # how its fields are found in the files: "none", or by physical "name" or "id"
    keys: dict[str, Any]  # the values of its partition
    kept: pa.Array | None  # which rows are not deleted; those past its end are not


def read_log(folders: Folders, root: str) -> dict[str, Entry]:
    """By path, in the order in which `deltalake` reads them."""
    name = public_name(root.rstrip("/") or ".")
    deltalake = import_extra("deltalake", "deltalake", f"Reading the Delta table {name}")
    with _naming_errors(name), _on_disk(folders, root) as place:
        table = deltalake.DeltaTable(place)
        if unknown := sorted(set(table.protocol().reader_features or ()) - _READER_FEATURES):
            raise DataError(f"{name} is a Delta table with {listing(unknown)}. Export its rows to Parquet.")
        files = pa.table(table.get_add_actions())
        if not len(files):
            raise DataError(f"The Delta table {name} holds no rows. Check the job that wrote it.")
        kept = _kept_rows(folders, root, place, table, files)
        schema = pa.schema(table.schema().to_arrow())
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    keys = files["partition"].to_pylist() if "partition" in files.column_names else [None] * len(files)
    entries = {}
    for path, values in zip(map(unquote, files["path"].to_pylist()), keys, strict=True):
        if path.startswith(("/", "file:")) or "://" in path:
            raise DataError(
                f"{name} is a shallow clone of another Delta table. Give that one, or a deep clone."
            )
        entries[root + path] = Entry(schema, mapping, values or {}, kept.pop(os.path.join(place, path), None))
    if kept:
        raise DataError(f"{name} has deletion vectors of unknown files. Export its rows to Parquet.")
    return entries


@contextlib.contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (FastSGDError, MemoryError):
        raise
    except Exception as error:  # deltalake raises some plain Exceptions.
        reason = " ".join(str(error).split()).rstrip(".")
        raise DataError(
            f"{name} is a Delta table, whose files include deleted rows, and its log cannot be read: {reason}. "
            f"Check that {LOG} is whole."
        ) from error


@contextlib.contextmanager
def _on_disk(folders: Folders, root: str) -> Iterator[str]:
    """A local folder with the table's log. A copy spares `deltalake` a second connection and credentials."""
    if folders.local and "%" not in folders.resolve(root):  # `deltalake` would decode it as in a URL.
        yield folders.resolve(root)
        return
    log, first = f"{root}{LOG}/", 0
    names = [name for name, is_folder in folders.children(log).items() if not is_folder]
    if "_last_checkpoint" in names:
        with contextlib.suppress(ValueError, LookupError, TypeError):
            first = int(json.loads(folders.file(log + "_last_checkpoint").head(2**20))["version"])
    needed = [name for name in names if name.endswith((".json", ".parquet")) and name >= f"{first:020}"]
    if "_sidecars" in folders.children(log):
        needed += [f"_sidecars/{name}" for name in folders.children(f"{log}_sidecars/")]
    with tempfile.TemporaryDirectory(prefix="fastsgd-") as place:
        _copy(folders, root, [f"{LOG}/{name}" for name in needed], place)
        yield os.path.realpath(place)


def _copy(folders: Folders, root: str, paths: list[str], place: str) -> None:
    def copy(path: str) -> None:
        file, target = folders.file(root + path), os.path.join(place, path)
        os.makedirs(os.path.dirname(target), exist_ok=True)
        with file.open() as source, open(target, "wb") as sink:
            shutil.copyfileobj(source, sink, 2**20)

    folders.for_each(copy, paths)


def _kept_rows(folders: Folders, root: str, place: str, table: Any, files: pa.Table) -> dict[str, pa.Array]:
    """The masks of the files that have a deletion vector, by their paths under `place`."""
    if "deletion_vector" not in files.column_names:
        return {}
    if not (vectors := files["deletion_vector"].drop_null().to_pylist()):
        return {}
    if place != folders.resolve(root):
        stored = (tuple(vector.values())[:2] for vector in vectors)
        prefixes = {path[:-_UUID_LENGTH] for storage, path in stored if storage == "u"}
        for folder in (prefix and f"{prefix}/" for prefix in prefixes if prefix.isalnum() or not prefix):
            names = (name for name in folders.children(root + folder) if name.startswith("deletion_vector_"))
            _copy(folders, root, [folder + name for name in names], place)
    return {
        unquote(uri.as_py().removeprefix("file://")): mask.values
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, mask in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }
