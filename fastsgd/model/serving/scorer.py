"""One row at a time, in microseconds."""

import io
import math
import operator
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsgd.core.errors import DataError, listing, quoted
from fastsgd.core.pickles import Picklable
from fastsgd.features.cells import folded
from fastsgd.model.archive import File
from fastsgd.model.links import class_probabilities, link_of
from fastsgd.model.serving.parameters import Parameters
from fastsgd.model.serving.sparse import Hashed, Text
from fastsgd.model.serving.terms import Row

if TYPE_CHECKING:
    from fastsgd.model.model import Model


class Scorer(Picklable):
    """Score and explain one row, given a `Model` or its file. Threads may share it.

    A row maps column names to plain Python values. An absent key is a missing value, an extra key is ignored,
    and an ISO string will do for a date. A sparse row maps indices, or VW's `namespace^feature`, to values.
    A model whose one feature is a text column also takes a string.

    >>> import pyarrow as pa
    >>> data = Dataset(pa.table({"age": [20, 30, 40, 50] * 25, "plan": list("ab") * 50}), [0, 0, 1, 1] * 25)
    >>> scorer = Scorer(train(data))
    >>> scorer.predict({"age": 52, "plan": "a"})
    1
    >>> scorer.explain({"age": 52, "plan": "a"})[0][:2]
    ('age', 52)
    """

    def __init__(self, model: "Model | File") -> None:
        fitted = getattr(model, "_fitted", None)
        own = self._own = Parameters.read(model) if fitted is None else Parameters.of(fitted)  # type: ignore[arg-type]
        others = [label for label in own.labels if label != own.positive]
        self._sides = (others[0], own.positive) if len(others) == 1 else (False, True)
        self._parts = [part for term in own.terms for part in term.parts()]
        features, self._used = own.features, frozenset(own.features.used)
        self._fields = [name for name in self._used if "." in folded(name)]  # of structs, perhaps
        self._inputs = [name for name in features.columns if name not in (features.label, features.weight)]
        self._columns, self._by_fold = self._used.union(features.columns), dict[str, str | None]()
        for name in self._columns:
            self._by_fold[folded(name)] = None if folded(name) in self._by_fold else name

    def __getstate__(self) -> bytes:
        return self._own.to_bytes()

    def _set_state(self, state: bytes) -> None:
        Scorer.__init__(self, io.BytesIO(state))

    def margin(self, row: Row | str) -> Any:
        """A float; with more than two classes, a dict by class."""
        margins = self._margins(row)
        return margins[0] if len(margins) == 1 else dict(zip(self._own.labels, margins, strict=True))

    def probability(self, row: Row | str) -> Any:
        """Of the positive class; with more than two classes, a dict by class."""
        own = self._own
        link, margins = link_of(own.loss), np.array([self._margins(row)])
        if margins.size == 1:
            return link(margins).item()
        found = class_probabilities(margins, link, own.softmax)
        return dict(zip(own.labels, found[0].tolist(), strict=True))

    def predict(self, row: Row | str) -> Any:
        """The class, at the model's threshold."""
        margins = self._margins(row)
        if len(margins) == 1:
            # A working point's threshold is the very margin of some rows, which another order of sums may round down.
            threshold = self._own.threshold
            return self._sides[margins[0] >= threshold or math.isclose(margins[0], threshold)]
        return self._own.labels[margins.index(max(margins))]

    def explain(self, row: Row | str) -> list[tuple[str, Any, float]]:
        """`(name, value, contribution)`, largest in size first. They sum to the margin, of the predicted class.

        A number counts from its column's centre in training, and a category from its column's mean effect, so
        the entry `intercept` is the margin of an average row. A word's entry includes its runs of characters.
        """
        own, row = self._own, self._by_column(row)
        margins = self._margins(row)
        output = margins.index(max(margins))
        usual = sum((means[output] for means in own.means.values()), own.offset[output])
        found = [("intercept", None, float(usual)), *self._contributions(row, output)]
        return sorted(found, key=lambda entry: -abs(entry[2]))

    def __repr__(self) -> str:
        features = self._own.features
        takes = f"{len(self._used):,} columns" if features.kind == "columns" else "sparse rows"
        return (
            f"<Scorer of {takes}, {2 if self._own.positive is not None else len(self._own.labels):,} classes>"
        )

    def _margins(self, row: Row | str) -> list[float]:
        own, row = self._own, self._by_column(row)
        places: list[int] = []
        amounts: list[float] = []
        for term in own.terms:
            term.add(row, places, amounts)
        with np.errstate(over="ignore", invalid="ignore"):
            margins: list[float] = (np.dot(amounts, own.weights_at(places)) + own.offset).tolist()
        if not all(map(math.isfinite, margins)):
            output = next(at for at, margin in enumerate(margins) if not math.isfinite(margin))
            name = max(self._contributions(row, output), key=lambda entry: abs(entry[2]))[0]
            raise DataError(
                f"Column {quoted(name)}: the value is too large for the margin to be a finite number."
            )
        return margins

    def _contributions(self, row: Row, output: int) -> list[tuple[str, Any, float]]:
        found = []
        for term in self._parts:
            places: list[int] = []
            amounts: list[float] = []
            term.add(row, places, amounts)
            weights = self._own.weights_at(places)[:, output].tolist()
            parts, labels = list(map(operator.mul, weights, amounts)), term.labels(row)
            if isinstance(term, Text):
                totals = dict.fromkeys(labels, 0.0)
                for label, part in zip(labels, parts, strict=True):
                    totals[label] += part
                labels, parts = list(totals), list(totals.values())
            elif isinstance(term, Hashed) and term.name in self._own.means:
                mean = float(self._own.means[term.name][output])  # The items of a list share it.
                if mean and not labels:
                    labels, parts = [(term.name, None)], [0.0]
                parts = [part - mean / len(parts) for part in parts]
            parts = [sum(parts, 0.0)] if len(labels) == 1 else parts
            found += [(*label, part) for label, part in zip(labels, parts, strict=True)]
        return found

    def _by_column(self, row: Any) -> Row:
        """The row under the model's own names. As in a file, letter case and spacing need not match."""
        if type(row) is not dict:
            row = self._as_dict(row)
        if self._used <= row.keys():
            return row
        found = dict(self._rename(row)) | row
        if self._used.isdisjoint(found) and (row or self._own.features.named):
            raise DataError(
                f"The row has none of the model's columns: {listing(self._own.features.used)}. "
                + (
                    f"It has {listing(map(str, row))}. Rename its keys."
                    if row
                    else "Give None for a missing value."
                )
            )
        return found

    def _rename(self, row: Row, prefix: str = "") -> Iterator[tuple[str | None, Any]]:
        """Give each value whose key is spelled otherwise, or is a field such as `meta.source`, its column."""
        for key, value in row.items():
            name = f"{prefix}{key}" if prefix else key
            if name not in self._columns:
                yield self._column(name), value
            elif prefix:
                yield name, value
            if not self._fields or not isinstance(value, Mapping | str | list) or name in self._used:
                continue
            fields = [used for used in self._fields if folded(used).startswith(folded(f"{name}."))]
            if fields and isinstance(value, Mapping):
                yield from self._rename(value, f"{name}.")
            elif fields and value and row.keys().isdisjoint(fields):
                raise DataError(
                    f"Column {quoted(name)} is a {type(value).__name__}, but the model reads {quoted(min(fields))} "
                    "from it. Give a mapping."
                )

    def _column(self, key: Any) -> str | None:
        if isinstance(key, str):
            return self._by_fold.get(folded(key))
        return None if self._own.features.named else f"c{key}"

    def _as_dict(self, row: Any) -> dict[Any, Any]:
        features = self._own.features
        if isinstance(row, str) and len(features.used) == len(features.text) == 1:
            return {features.text[0]: row}
        if isinstance(row, Mapping) or (hasattr(row, "keys") and not hasattr(row, "columns")):
            return dict(row)
        if features.kind != "columns" or features.named or not isinstance(row, list | tuple | np.ndarray):
            raise DataError(f"A row is a mapping from names to values, not a {type(row).__name__}.")
        if len(row) != len(self._inputs):
            raise DataError(f"The row has {len(row):,} values, but the model expects {len(self._inputs):,}.")
        return dict(zip(self._inputs, row, strict=True))
