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
from fastsgd.model.fitted import Fitted
from fastsgd.stream.feeds import Feed
from fastsgd.stream.plan import Plan

if TYPE_CHECKING:
    from fastsgd.training.scan import TrainingSet

Record = dict[str, Any]
# Up to this much, every value is checksummed. Past it, that would cost as much as an epoch.
_CHECKSUM_BYTES = 1_000_000_000


def as_stored(value: Any) -> Any:
    """A value as it comes back from JSON."""
    return json.loads(json.dumps(value))


def checksum(feed: Feed, plan: Plan) -> str | None:
    """Sum up the encoded rows, however they are cut into buffers; None if there are too many."""
    if not feed.in_memory and feed.rows * feed.row_bytes > _CHECKSUM_BYTES:
        return None
    sums: dict[str, int] = {}
    with contextlib.closing(feed.everything(plan)) as views:
        for view in views:
            _add_to_sums(sums, view.rows.slice(view.start, view.stop))
    return "".join(f"{value:08x}" for value in sums.values())


def _add_to_sums(sums: dict[str, int], rows: Rows) -> dict[str, int]:
    arrays = rows.arrays() | {"indptr": np.diff(rows.indptr), "indices": rows.slots_of(rows.indices)}
    for name in ("dense", "indptr", "indices", "values", "codes", "weights"):
        sums[name] = zlib.crc32(arrays[name].reshape(-1).data, sums.get(name, 0))
    return sums


def data_record(data: "TrainingSet", features: Features, plan: Plan) -> Record:
    parts = data.reader.all_parts
    content = checksum(data.feed, plan)
    sampled = None
    if content is None and not data.feed.decodes and any(part.file is None for part in parts):
        sampled = list(_add_to_sums({}, data.feed.sample(4096).rows).values())
    return as_stored(
        {
            # A base name holds no credentials, and lets the data move between runs.
            "files": [
                [os.path.basename(part.name), part.file.fingerprint(), part.file.modified]
                for part in parts
                if part.file
            ],
            "rows": data.counts.rows,
            "labels": [data.targets.labels, data.targets.counts.tolist(), data.targets.mass.tolist()],
            "positive": data.targets.classes.positive,
            "features": features.to_json(),
            "content": content or sampled,
        }
    )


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
    elif roles := [
        name for name in old["features"] if new["features"].get(name) != old["features"].get(name)
    ]:
        yield f"the data's columns or their roles differ ({', '.join(roles)})"
    elif old["content"] not in (None, new["content"]):
        yield "the data's values differ"
    if old["positive"] != new["positive"]:
        yield f"{option('positive').rstrip('=')} was {old['positive']} and is now {new['positive']}"


def rewritten(old: Record, new: Record) -> list[str]:
    """Files that were written since, and that are too large to have been compared in full."""
    pairs = zip(old["files"], new["files"], strict=True)
    return (
        []
        if isinstance(new["content"], str)
        else [after[0] for before, after in pairs if before[2] != after[2]]
    )
