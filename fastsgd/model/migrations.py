"""Models and checkpoints of formats 1 and 2, as format 3 holds them. Nothing else knows the earlier formats."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.spec import Features

Document = dict[str, Any]
Arrays = dict[str, Any]
_NO_SLOTS = np.empty(0, np.uint32)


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
    if "optimizer/state" not in arrays:
        return document, arrays
    document = {"seen": _guess_seen(features, document, arrays)} | document
    useless = document["training"].get("useless", ())
    variances = {name: float(name not in useless) for name in features.fields}
    document["training"] = {"field_variances": variances} | document["training"]
    # The guessed memory of many words holds only near the penalty that they had, so that becomes their prior.
    if document["version"] == 1 and (features.text or features.kind == "terms"):
        chosen = document["training"]["chosen"]
        document["training"]["chosen"] = chosen + ["penalty_factors"] * ("alpha" in chosen)
    state = _migrate_state(features, document["settings"], arrays, "optimizer/", slots)
    arrays = {name: array for name, array in arrays.items() if not name.startswith("optimizer/")}
    arrays |= {f"optimizer/{name}": state[name] for name in ("state", "clocks", "fields")} | _migrate_scaling(
        arrays
    )
    return document, arrays | _guess_memory(document, arrays)


def is_finished(checkpoint: Document) -> bool:
    position = checkpoint["position"]
    if "ending" in position:
        return position["ending"] is not None
    return bool(position["stopped"] or position["epoch"] >= checkpoint["settings"]["epochs"])


def migrate_checkpoint(document: Document, arrays: Arrays) -> tuple[Document, Arrays]:
    """Bring a checkpoint's contents up to date. Its finishing passes, if it had begun any, begin again."""
    if document["version"] >= 3:
        return document, arrays
    data, position, plan = document["data"], document["position"], dict(document["plan"])
    features, workers = migrate_features(data["features"]), document["workers"]
    settings = document["settings"] | {"learning_rate": position["step"]}
    if own_buffers := plan.pop("lane_buffers", 0):
        plan |= {"lanes": 1, "readers": plan["lanes"], "round_buffers": own_buffers}
    if workers:
        plan |= {"readers": workers, "on_cluster": True}
    fields = {name: value for name, value in data["features"].items() if name != "distinct_words"}
    fields |= {"respelled": None} if document["version"] == 1 else {}
    # An earlier model was summed up otherwise, and its `hash_bits` counted as given.
    unlike = ("init", "hash_bits") if document["given"].get("init") is not None else ("init",)
    document = document | {
        "settings": settings,
        "given": {name: value for name, value in document["given"].items() if name not in unlike},
        "plan": plan,
        "epochs": document.get("epochs", settings["epochs"]),
        # A sample of the rows was summed up otherwise.
        "data": data
        | {"features": fields | {"rules": features.rules, "slopes": list(map(asdict, features.slopes))}}
        | ({} if isinstance(data["content"], str) else {"content": None}),
        "position": position | {"ending": None, "refused": 0},
    }
    slots, found = _slots_in_use(features, document, arrays), _migrate_scaling(arrays)
    for prefix in ("optimizer/", "best/") if position["best"] else ("optimizer/",):
        state = _migrate_state(features, settings, arrays, prefix, slots)
        totals = np.append(arrays[f"{prefix}totals"][0], 0)
        state |= {"totals": totals, "far": np.zeros((len(found["scaling/scale"]), 2, 2))}
        found |= {prefix + name: array for name, array in state.items()}
    return document, found | {name: array for name, array in arrays.items() if name.startswith("whitening/")}


def _migrate_scaling(arrays: Arrays) -> Arrays:
    """Sparse data had a scale for every slot, and its dense columns were not among the dense values."""
    scales = arrays["scaling/sparse_scale"].astype(np.float64)
    dense = arrays.get("scaling/centred_slots", _NO_SLOTS)
    common = np.median(scales)
    own = np.flatnonzero(scales != common).astype(np.uint32)
    found = {name: arrays[f"scaling/{name}"] for name in ("mean", "centre", "scale")}
    if len(dense):
        found = dict.fromkeys(("mean", "centre"), arrays["scaling/sparse_centre"]) | {"scale": scales[dense]}
    # A constant column had a scale so small that any other value would change it.
    found["scale"] = np.where(found["scale"] > 1e-30, found["scale"], 1.0)
    found |= {
        "sparse_scale": np.array(common),
        "own_slots": own,
        "own_scales": scales[own],
        "dense_slots": dense,
    }
    return {f"scaling/{name}": array for name, array in found.items()}


def _migrate_state(features: Features, settings: Document, arrays: Arrays, prefix: str, slots: Any) -> Arrays:
    """Each output had a table of its own, with a row for every slot, and each slot a factor in place of a field."""
    first, dense = 2 * features.dense + 1, arrays.get("scaling/centred_slots", _NO_SLOTS).astype(np.int64)
    rows = np.concatenate([first + dense, np.full(len(dense), -1), np.arange(first), first + slots])
    rows[2 * len(dense) + first + np.searchsorted(slots, dense)] = -1
    blank = [0, settings["optimizer"] not in ("sgd", "asgd"), 0]
    state = np.where(
        rows[:, None] < 0, np.array(blank, np.float32), np.asarray(arrays[f"{prefix}state"])[:, rows]
    )
    if settings["optimizer"] == "whitened":
        state[:, : len(dense), 2] = 0
    pending = arrays.get(f"{prefix}pending", np.empty((len(state), 0)))
    if pending.size:
        pending = pending[:, rows] * (rows >= 0)

    fields = np.full(len(slots) * (features.kind != "indexed"), 0xFFFF, np.uint16)
    if len(fields) and len(factors := np.asarray(arrays.get(f"{prefix}slot_factors", ()))):
        for number, name in enumerate(features.fields):
            fields[factors[slots] == np.float32(settings["penalty_factors"].get(name, 1))] = number
    return {
        "state": np.ascontiguousarray(state.transpose(1, 2, 0)),
        "clocks": arrays[f"{prefix}clocks"][0],
        "pending": pending.T,
        "slots": slots[: len(fields)],
        "fields": fields,
    }


def _guess_memory(document: Document, arrays: Arrays) -> Arrays:
    """Nothing was kept of the rows' curvature, but the counts and the summed squared gradients tell its size."""
    training, state, dense = document["training"], arrays["optimizer/state"], len(arrays["scaling/scale"])
    outputs, epochs = state.shape[2], len(document["history"]) - training.get("finishing_passes", 0)
    rate = training["positives"] / training["rows"] if outputs == 1 else 1 / outputs
    curvature = max(rate * (1 - rate), 0.01) / 2  # A model that fits has less of it than a constant.
    diagonal = np.where(state[:, 0] != 0, curvature, 0)
    if document["settings"]["optimizer"] not in ("sgd", "asgd"):
        diagonal = (state[:, 1] - 1) * training["plan"]["lanes"] / max(epochs, 1)
    diagonal[:dense] = np.where(state[:dense, 0] != 0, curvature * training["rows_seen"], 0)
    diagonal[2 * dense] = curvature * training["rows_seen"]
    return {
        "memory/diagonal": diagonal.astype(np.float32),
        "memory/correlations": np.empty((0, dense + 1, dense + 1)),
    }


def migrate_features(fields: Document) -> Features:
    """A model keeps its hashing rules. Only for words did rules 1 and 2 differ."""
    fields = dict(fields)
    counts_repeats = not fields.pop("distinct_words", False) and bool(fields["text"])
    hashed = fields["kind"] == "terms" or fields["categorical"] or fields["text"]
    return Features.from_json(fields | {"rules": 1 if counts_repeats else 2 if hashed else 3})


def _slots_in_use(features: Features, document: Document, arrays: Arrays) -> NDArray[np.uint32]:
    """Every slot had a weight. The optimizer's state tells of those that were met, and that L1 set to 0."""
    used = np.full(features.slots, features.kind == "indexed")
    used[features.slots - features.reserved :] = used[arrays.get("scaling/centred_slots", _NO_SLOTS)] = True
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
