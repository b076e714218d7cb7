"""What a run is a run of, recorded so that resuming with anything else is refused by name."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsgd.core.errors import listing, option
from fastsgd.core.rows import Rows
from fastsgd.features.spec import Features
from fastsgd.io.files import File
from fastsgd.model.fitted import Fitted
from fastsgd.stream.feeds import Feed
from fastsgd.stream.plan import Plan

if TYPE_CHECKING:
    from fastsgd.training.scan import TrainingSet

Record = dict[str, Any]
# Up to this much, every value is checksummed. Past it, that would cost an epoch, so files' bytes are instead.
_CHECKSUM_BYTES = 1_000_000_000


def as_stored(value: Any) -> Any:
    """A value as it comes back from JSON."""
    return json.loads(json.dumps(value))


def checksum(feed: Feed, plan: Plan, always: bool = False) -> str | None:
    """Sum up the encoded rows, however they are cut into buffers; None if there are too many, unless `always`."""
    if not (always or feed.in_memory) and feed.rows * feed.row_bytes > _CHECKSUM_BYTES:
        return None
    sums: dict[str, int] = {}
    with contextlib.closing(feed.everything(plan)) as views:
        for view in views:
            _add_to_sums(sums, view.rows.slice(view.start, view.stop))
    return "".join(f"{value:08x}" for value in sums.values())


def _add_to_sums(sums: dict[str, int], rows: Rows) -> None:
    arrays = rows.arrays() | {"indptr": np.diff(rows.indptr), "indices": rows.slots_of(rows.indices)}
    for name in ("dense", "indptr", "indices", "values", "codes", "weights"):
        sums[name] = zlib.crc32(arrays[name].reshape(-1).data, sums.get(name, 0))


def data_record(data: "TrainingSet", features: Features, plan: Plan, earlier: Record) -> Record:
    """The `earlier` record, if there is one, spares reading the files that have not been written since."""
    files = [part.file for part in data.reader.all_parts if part.file]
    content = checksum(data.feed, plan, always=len(files) < len(data.reader.all_parts))
    # A base name holds no credentials, and lets the data move between runs.
    stamps = [[os.path.basename(file.name), file.fingerprint(), file.modified] for file in files]
    known = {
        tuple(stamp): crc
        for stamp, crc in zip(earlier.get("files", ()), earlier.get("sums", ()), strict=False)
    }
    summed = content is None and not plan.on_cluster and all(type(file) is File for file in files)
    sums = (known.get(tuple(stamp)) or _sum_bytes(file) for file, stamp in zip(files, stamps, strict=True))
    return as_stored(
        {
            "files": stamps,
            "sums": list(sums) if summed else [],
            "rows": data.counts.rows,
            "labels": [data.targets.labels, data.targets.counts.tolist(), data.targets.mass.tolist()],
            "positive": data.targets.classes.positive,
            "features": features.to_json(),
            "content": content,
        }
    )


def _sum_bytes(file: File) -> str:
    crc = 0
    with file.reading(), file.open() as stream:
        while block := stream.read(2**20):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def model_record(fitted: Fitted | None) -> int | None:
    if fitted is None:
        return None
    return zlib.crc32(fitted.linear.sparse.T.tobytes(), zlib.crc32(fitted.linear.numeric.tobytes()))


def setting_changes(old: Record, chosen: Record, new: Record) -> Iterator[str]:
    """A setting may be left to the engine, or spelled out as what the engine chose."""
    for name, value in new.items():
        if name in old and value != old[name] and not (old[name] is None and value == chosen.get(name)):
            if name in ("init", "client") or isinstance(value, dict) and name == "validation":  # noqa: RUF021
                yield f"{option(name).rstrip('=')} differs"
            else:
                was = chosen.get(name) if old[name] is None else old[name]
                yield f"{option(name).rstrip('=')} was {was} and is now {'not given' if value is None else value}"


def column_changes(old: Record, features: Features) -> Iterator[str]:
    for role in ("numeric", "categorical", "text"):
        if (before := old[role]) != (now := as_stored(getattr(features, role))):
            odd = [own for own in (*before, *now) if own not in before or own not in now]
            names = [own[0] if role == "numeric" else own for own in odd]
            yield f"the data's columns or their roles differ ({role}: {listing(names) or 'their order'})"


def data_changes(old: Record, new: Record) -> Iterator[str]:
    before, after = ([tuple(file[:2]) for file in record["files"]] for record in (old, new))
    if before != after:
        names_before, names_after = {name for name, _ in before}, {name for name, _ in after}
        kinds = {
            "changed": sorted({name for name, _ in set(after) - set(before)} & names_before),
            "added": sorted(names_after - names_before),
            "removed": sorted(names_before - names_after),
        }
        if [mark for _, mark in before] != [mark for _, mark in after]:
            found = [f"the data file {listing(names)} was {kind}" for kind, names in kinds.items() if names]
            yield from found or ["the data files differ in number or order"]
    if old["rows"] != new["rows"]:
        yield f"the data had {old['rows']:,} rows and now has {new['rows']:,}"
    elif old["labels"] != new["labels"]:
        yield "the data's labels or weights differ"
    elif roles := [name for name in old["features"] if _describe(new, name) != _describe(old, name)]:
        yield f"the data's columns or their roles differ ({', '.join(roles)})"
    elif old["content"] not in (None, new["content"]):
        yield "the data's values differ"
    elif old["content"] is None and [mark for _, mark in before] == [mark for _, mark in after]:
        yield from _find_rewritten(old, new)
    if old["positive"] != new["positive"]:
        yield f"{option('positive').rstrip('=')} was {old['positive']} and is now {new['positive']}"


def _describe(record: Record, role: str) -> Any:
    """A time without a zone has the calendar effects that it would have in UTC."""
    found = record["features"].get(role)
    return [own | {"zone": own["zone"] or "UTC"} for own in found or ()] if role == "calendar" else found


def _find_rewritten(old: Record, new: Record) -> Iterator[str]:
    """Compare files whose samples agree by their sums, or failing those by when they were written."""
    if old.get("sums") and new["sums"]:
        pairs, change = zip(old["sums"], new["sums"], strict=True), "changed"
    else:
        pairs = zip(*([file[2] for file in record["files"]] for record in (old, new)), strict=True)
        change = (
            "written after the checkpoint, and may be a copy or hold other values; a copy must keep its time"
        )
    if names := [file[0] for file, (was, now) in zip(new["files"], pairs, strict=True) if was != now]:
        yield f"the data file {listing(names)} was {change}"
