"""Pickles that outlive a refactoring. Nothing else knows what the pickles of earlier releases hold.

A public object pickles as its name, a version and its state. No module's path is stored: the classes inside
the state go by their names alone, and `_HOMES` says where each lives today. Releases 0.1 and 0.2 did store
paths, so an import hook answers for the modules that they name.
"""

import importlib
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any, Self

from fastsgd._version import __version__
from fastsgd.core.errors import FastSGDError

_VERSION = 3

# The private names that pickles hold, by the module that has them today.
_HOMES = {
    "app.estimator": ("_Chunk",),
    "core.losses": ("LogLoss", "ModifiedHuber"),
    "io.roles": ("Roles",),
    "io.text.dialect": ("Dialect",),
    "metrics.annotated": ("Annotations",),
    "metrics.areas": ("Areas",),
    "metrics.bins": ("Bins",),
    "metrics.checks": ("ScoredRows",),
    "metrics.class_grid": ("ClassGrid", "GridReports"),
    "metrics.comparison.paired": ("Measured",),
    "metrics.confusion": ("Confusion",),
    "metrics.grouped": ("GroupTallies",),
    "metrics.limits": ("Limits",),
    "metrics.multiclass_report": ("Macro",),
    "metrics.outcomes": ("Outcomes", "Mistakes"),
    "metrics.spill": ("Spill",),
    "metrics.tally": ("Tally",),
    "metrics.tally_builder": ("ScoreBuffer", "TallyBuilder"),
    "metrics.units": ("ScoreUnit",),
    "metrics.working_points": ("WorkingPoint",),
    "model.archive": ("Archive",),
    "render.charts": ("Chart", "Series"),
    "render.model_charts": ("Boundary",),
}
_HOME_OF = {name: f"fastsgd.{module}" for module, names in _HOMES.items() for name in names}
_RENAMED = {"Scored": "ScoredRows", "Tallier": "TallyBuilder", "Waiting": "ScoreBuffer"}
# The modules in pickles of 0.1 and 0.2 that have since gone, or lost a name.
_OLD_MODULES = {
    *("comparison", "comparison.paired", "comparison.result", "errors", "estimator", "losses"),
    *("dataset", "features.spec", "sources", "sources.text", "sources.text.dialect"),
    *("features.scaling", "transforms", "transforms.scaling"),
    *("metrics.buffer", "metrics.checks", "metrics.tallier", "metrics.waiting"),
    *("serving", "serving.parameters", "serving.scorer", "serving.sparse", "serving.terms"),
}
# The parts of their models and scorers, which are only read for what they hold.
_RETIRED = {
    *("Scaling", "Parameters", "Number", "Numbers", "Vector", "Calendar"),
    *("Category", "Categories", "Text", "Sloped", "Cross", "SparseRow"),
}


class Picklable:
    """A public class whose pickles open in later releases. `__getstate__` gives its state, as usual."""

    def _set_state(self, state: Any) -> None:
        vars(self).update(state)

    def __reduce__(self) -> tuple[Any, ...]:
        kind, state = type(self), self.__getstate__()
        if not kind.__module__.startswith("fastsgd."):  # A user's subclass may hold anything.
            return _restore, (kind, _VERSION, state)
        _NamingPickler(file := io.BytesIO()).dump(state)
        return _restore, (kind.__name__, _VERSION, file.getvalue())

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """Take the attributes that 0.1 or 0.2 pickled."""
        upgrade = next(_UPGRADES[kind.__name__] for kind in type(self).__mro__ if kind.__name__ in _UPGRADES)
        self._set_state(upgrade(attributes))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def _restore(kind: Any, version: int, state: Any) -> Picklable:
    if version > _VERSION:
        raise FastSGDError(f"This pickle is from a later fastsgd than {__version__}. Upgrade to open it.")
    if isinstance(kind, str):
        kind, state = _find(kind), _NamingUnpickler(io.BytesIO(state)).load()
    restored: Picklable = object.__new__(kind)
    restored._set_state(state)
    return restored


_restore.__module__ = "fastsgd"  # Every new pickle calls it by this name.


def _find(dotted_name: str) -> Any:
    name, _, member = dotted_name.partition(".")
    name = _RENAMED.get(name, name)
    if name in _RETIRED:
        return _Record
    found = getattr(importlib.import_module(_HOME_OF.get(name, "fastsgd")), name)
    return getattr(found, member) if member else found


class _NamingPickler(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        if not isinstance(value, type | FunctionType):
            return None
        is_listed = _HOME_OF.get(value.__qualname__.partition(".")[0]) == value.__module__
        return value.__qualname__ if is_listed else None


class _NamingUnpickler(pickle.Unpickler):
    def persistent_load(self, name: str) -> Any:
        return _find(name)


class _OldModules:
    """The import hook. What one of `_OLD_MODULES` lacks is looked up by its name alone."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "fastsgd" or module not in _OLD_MODULES:
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or spec.loader is None:  # A folder that holds only stale bytecode has no loader.
            spec = ModuleSpec(name, _OldModules(), is_package=True)  # type: ignore[arg-type]
        spec.loader.create_module = self.create_module
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        def find_class(name: str) -> Any:
            if not name.removeprefix("_")[:1].isupper():
                raise AttributeError(f"module {spec.name!r} has no attribute {name!r}")
            return _find(name)

        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = find_class
        return module

    def exec_module(self, module: ModuleType) -> None:
        """A module that has gone has no code to run."""


class _Record:
    """An object of a retired class: its attributes by name, or its `fields` in order if it had no names."""

    fields: Sequence[Any]

    def __new__(cls, *fields: Any) -> Self:
        record = super().__new__(cls)
        record.fields = fields
        return record

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {"fields": state})


def _write_format_2(features: Any, document: dict[str, Any], arrays: dict[str, Any]) -> bytes:
    """The file that 0.2 would have saved, so that the ordinary reader migrates it."""
    old = vars(features)
    names = "kind named columns label weight numeric categorical text cross dates optional slots"
    fields = {name: old[name] for name in names.split()}
    fields |= {name: old[name] for name in ("distinct_words", "respelled") if old.get(name)}
    fields |= {name: list(map(vars, old[name])) for name in ("curves", "calendar", "slopes") if old.get(name)}
    is_hashed = old["kind"] == "terms" or old["categorical"] or old["text"]
    rules = 2 if old.get("distinct_words") else 1
    document = document | {
        "features": fields,
        "uuids": "bytes" if old.get("respelled") is None else "text",
        "hash": {"function": "murmur3_x86_32", "seed": 0, "rules": rules} if is_hashed else None,
        "labels": [{"type": type(label).__name__, "value": label} for label in document["labels"]],
        "threshold": str(document["threshold"]),
    }
    _find("Archive")("model", 2).write(file := io.BytesIO(), document, arrays)
    return file.getvalue()


def _upgrade_model(attributes: dict[str, Any]) -> bytes:
    import numpy as np

    old = vars(attributes["_fitted"])
    linear, scaling = vars(old["linear"]), vars(old["scaling"])
    document = {name: old[name] for name in ("threshold", "settings", "history", "training")}
    document |= vars(old["classes"]) | {"names": list(old["names"].values())}
    arrays = {
        **{f"weights/{name}": linear[name] for name in ("numeric", "indicator", "sparse", "offset")},
        **{f"scaling/{name}": scaling[name] for name in ("mean", "centre", "scale", "sparse_scale")},
        "optimizer/state": old["state"],
        "optimizer/clocks": old["clocks"],
        "names/hashes": np.array(list(old["names"]), np.uint32),
        **old.get("whitening", {}),
    }
    if len(scaling.get("centred_slots", ())):
        arrays |= {f"scaling/{name}": scaling[name] for name in ("centred_slots", "sparse_centre")}
    if len(old.get("slot_factors", ())):
        arrays["optimizer/slot_factors"] = old["slot_factors"]
    if old.get("seen") is not None:
        seen = dict(vars(old["seen"]))
        arrays["seen/slots"] = seen.pop("slots")
        document["seen"] = seen | {"index_shares": list(seen["index_shares"].items())}
    return _write_format_2(old["features"], document, arrays)


def _upgrade_scorer(attributes: dict[str, Any]) -> bytes:
    """A scorer held a model's weights and centres. The rest of its file is blank."""
    import numpy as np

    old = attributes["_own"]
    slots, (places, outputs) = vars(old.features)["slots"], old.weights.shape
    centres = np.zeros(dense := (places - slots) // 2)
    if dense:
        for _, _, centre, place, *_ in (number.fields for number in old.terms[0].fields[0]):
            centres[place - slots] = centre
        vectors = sum(length is not None for _, length in vars(old.features)["numeric"])
        for _, _, vector_centres, place, _ in (term.fields for term in old.terms[1 : 1 + vectors]):
            centres[place - slots :][: len(vector_centres)] = vector_centres
    sparse, numeric, if_missing = np.split(old.weights.T, [slots, slots + dense], axis=1)
    document = {name: getattr(old, name) for name in ("labels", "positive", "threshold")}
    settings = {"loss": old.loss, "multiclass": "softmax" if old.softmax else None}
    arrays = {
        "weights/numeric": numeric,
        "weights/indicator": if_missing,
        "weights/sparse": sparse,
        "weights/offset": old.offset,
        "scaling/mean": centres,
        "scaling/centre": centres,
        "scaling/scale": np.ones(dense),
        "scaling/sparse_scale": np.ones(1, np.float32),
        "optimizer/state": np.zeros((outputs, places + 1, 3), np.float32),
        "optimizer/clocks": np.zeros((outputs, 3)),
        "names/hashes": np.empty(0, np.uint32),
    }
    blank = {"settings": settings, "history": [], "training": {}, "names": []}
    return _write_format_2(old.features, document | blank, arrays)


def _upgrade_estimator(attributes: dict[str, Any]) -> dict[str, Any]:
    attributes.pop("coef_", None)  # It is now worked out from the model.
    if (seen := attributes.pop("_seen", (0, 0)))[1]:  # The model now keeps it.
        attributes["_model"]._fitted.training["mean_weight"] = seen[1] / seen[0]
    return vars(_find("SGDClassifier")()) | attributes


def _upgrade_accumulator(attributes: dict[str, Any]) -> dict[str, Any]:
    if "_tallier" in attributes:
        attributes["_builder"] = attributes.pop("_tallier")
    return vars(_find("BinaryMetrics")("score")) | attributes


def _upgrade_report(attributes: dict[str, Any]) -> dict[str, Any]:
    if "_annotations" in attributes:
        attributes["_annotations"] = _find("Annotations")(**vars(attributes["_annotations"]))
    return attributes


def _upgrade_multiclass_report(attributes: dict[str, Any]) -> dict[str, Any]:
    matrix, log_loss = attributes.pop("confusion"), attributes.get("log_loss", float("nan"))
    report = _find("MulticlassReport")._from_matrix(matrix, attributes["per_class"], log_loss)
    return vars(report) | _upgrade_report(attributes)


_UPGRADES: dict[str, Callable[[dict[str, Any]], Any]] = {
    "Model": _upgrade_model,
    "Scorer": _upgrade_scorer,
    "SGDClassifier": _upgrade_estimator,
    "BinaryMetrics": _upgrade_accumulator,
    "Report": _upgrade_report,
    "MulticlassReport": _upgrade_multiclass_report,
    "Picklable": dict,
}

sys.meta_path.insert(0, _OldModules())
