"""Models and checkpoints of formats 1 and 2, as format 3 holds them. Nothing else knows the earlier formats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.spec import Features

Document = dict[str, Any]
Arrays = dict[str, Any]


def migrate(document: Document, arrays: Arrays) -> tuple[Document, Arrays]:
    """Bring a model file's contents up to date. Of the arrays, only `weights/` and `scaling/` must be there."""
    if document["version"] >= 3:
        return document, arrays
    fields = ({"respelled": []} if document.get("uuids") == "text" else {}) | document["features"]
    features, identity = migrate_features(fields), document["hash"]
    if identity is not None and identity["rules"] in (1, 2):
        identity = identity | {"rules": features.rules}
    document = document | {"features": features.to_json(), "hash": identity}

    sparse = arrays["weights/sparse"]
    if sparse.shape[1] != features.slots:
        raise ValueError("weights/sparse does not have a weight for each slot")
    slots = _slots_in_use(features, document, arrays)
    arrays = arrays | {
        "weights/centre": arrays["scaling/centre"],
        "weights/fill": np.nan_to_num(arrays["scaling/mean"]),
        "weights/sparse": sparse[:, slots],
        "weights/slots": slots,
        "weights/field_means": np.zeros((len(sparse), len(features.fields))),
        "seen/ranges": np.empty((3, 0)),
    }
    if "optimizer/state" in arrays:
        document = {"seen": _guess_seen(features, document, arrays)} | document
    return document, arrays


def migrate_features(fields: Document) -> Features:
    """A model keeps its hashing rules. Only for words did rules 1 and 2 differ."""
    fields = dict(fields)
    counts_repeats = not fields.pop("distinct_words", False) and bool(fields["text"])
    hashed = fields["kind"] == "terms" or fields["categorical"] or fields["text"]
    return Features.from_json(fields | {"rules": 1 if counts_repeats else 2 if hashed else 3})


def _slots_in_use(features: Features, document: Document, arrays: Arrays) -> NDArray[np.uint32]:
    """Every slot had a weight. The optimizer's state tells of those that were met, and that L1 set to 0."""
    used = np.full(features.slots, features.kind == "indexed")
    if "weights/sparse" in arrays:
        used |= arrays["weights/sparse"].any(axis=0)
    if "optimizer/state" in arrays:
        state = np.asarray(arrays["optimizer/state"])[:, 2 * features.dense + 1 :]
        untouched = document["settings"]["optimizer"] not in ("sgd", "asgd")
        used |= ((state[:, :, 0] != 0) | (state[:, :, 1] != untouched)).any(axis=0)
    if len(bits := arrays.get("seen/slots", ())):
        used[: features.hashed_slots] |= (
            np.unpackbits(bits, count=features.hashed_slots, bitorder="little") > 0
        )
    return np.flatnonzero(used).astype(np.uint32)


def _guess_seen(features: Features, document: Document, arrays: Arrays) -> Document:
    """Format 1 has no record of what training saw, but its scaling and its names tell much of it."""
    mean, scale = arrays["scaling/mean"], arrays["scaling/scale"]
    dates = {
        name: (mean[at] - 2 * scale[at], mean[at] + 2 * scale[at])
        for name, at in features.dense_places.items()
        if name in features.dates and document["settings"]["scale"] and arrays["weights/numeric"][:, at].any()
    }
    # A column of ids, whose values are always new, has no names.
    named = {name.partition("=")[0] for name in document["names"]}
    new_shares = {name: 0.7 for name in features.categorical if name in named}
    return {"new_shares": new_shares, "dates": dates, "index_shares": []}
