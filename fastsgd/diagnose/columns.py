"""Running facts about one column, over all rows and shard by shard, and the faults that they show."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import option, quoted
from fastsgd.features.faults import RowFaults
from fastsgd.features.numbers import as_floats, decoded
from fastsgd.io.base import Origin
from fastsgd.io.columns import as_mask
from fastsgd.io.kinds import is_date, is_list, is_vector, kind_of
from fastsgd.io.widening import plain
from fastsgd.stream.reading.columns import MatchedColumns

_LEAST_SHARD_ROWS = 100


def numbers_of(column: pa.Array) -> NDArray[Any]:
    """As training reads them, with NaN for what is missing or is not a number."""
    return as_floats(column, "", RowFaults(Origin(""), skip=True))


@dataclass
class Extremes:
    """The shards in which some figure is least and greatest."""

    low: tuple[float, str] = (math.inf, "")
    high: tuple[float, str] = (-math.inf, "")

    def add(self, value: float, shard: str) -> None:
        self.low, self.high = min(self.low, (value, shard)), max(self.high, (value, shard))

    @property
    def gap(self) -> float:
        return self.high[0] - self.low[0]


@dataclass
class _Moments:
    rows: int = 0
    missing: int = 0
    count: int = 0
    mean: float = 0.0
    squares: float = 0.0  # about the mean

    def add(self, count: int, mean: float, squares: float) -> None:
        shift, total = mean - self.mean, self.count + count
        self.squares += squares + shift * shift * self.count * count / total
        self.count, self.mean = total, self.mean + shift * count / total


class ColumnFacts:
    def __init__(self, name: str, role: str) -> None:
        self.name, self.role = name, role
        self.missing = self.infinite = self.values = 0
        self.low, self.high = math.inf, -math.inf
        self.rising = True  # whether every value exceeds the one before
        self.type: pa.DataType = pa.null()
        self.shard_missing, self.shard_means = Extremes(), Extremes()
        self.shard_spread = 0.0  # the greatest standard deviation within a shard
        self._shard = _Moments()

    def add(self, column: pa.Array) -> None:
        kind, missing = kind_of(column.type), column.null_count
        if kind != "null" and not pa.types.is_floating(self.type):
            self.type = plain(column.type)
        if is_vector(column.type):  # Its range leaves out the zeros of sparse rows.
            self._add_numbers(numbers_of(pc.struct_field(column, "values").flatten()))
        elif kind == "numbers":
            self._add_numbers(numbers_of(decoded(column).flatten()))
        elif kind == "number" or (kind == "string" and self.role == "numeric"):
            missing = self._add_numbers(numbers_of(column))
        elif kind == "string":
            missing = _blanks(column)
        elif is_list(column.type):
            self.values += len(column.flatten())
        self.missing += missing
        self._shard.rows += len(column)
        self._shard.missing += missing

    def _add_numbers(self, values: NDArray[Any]) -> int:
        """Gives how many are missing."""
        missing = 0
        self.values += len(values)
        if not (finite := np.isfinite(values)).all():
            missing = int(np.count_nonzero(np.isnan(values)))
            values = values[finite]
            self.infinite += len(finite) - len(values) - missing
        if len(values):
            self.rising = self.rising and bool(values[0] > self.high and (values[1:] > values[:-1]).all())
            self.low, self.high = min(self.low, float(values.min())), max(self.high, float(values.max()))
            with np.errstate(over="ignore", invalid="ignore"):
                centred = values - (mean := values.mean(dtype=np.float64))
                self._shard.add(len(values), float(mean), float(np.einsum("i,i", centred, centred)))
        return missing

    def end_shard(self, name: str) -> None:
        shard, self._shard = self._shard, _Moments()
        if shard.rows >= _LEAST_SHARD_ROWS:
            self.shard_missing.add(shard.missing / shard.rows, name)
        if shard.count >= _LEAST_SHARD_ROWS:
            self.shard_means.add(shard.mean, name)
            self.shard_spread = max(self.shard_spread, math.sqrt(shard.squares / shard.count))


def _blanks(column: pa.Array) -> int:
    """Nulls and empty strings, which training takes alike."""
    coded = isinstance(column, pa.DictionaryArray)
    text = decoded(column.dictionary if coded else column)
    filled = pc.binary_length(text.cast(plain(text.type))).cast(pa.bool_())
    filled = filled.take(column.indices) if coded else filled
    return len(column) - int(np.count_nonzero(as_mask(filled)))


def find_faults(facts: ColumnFacts, rows: int) -> Iterator[tuple[str, str]]:
    """Give the kind and the message of what keeps a column from being a feature."""
    name = quoted(facts.name)
    if facts.role == "unusable":
        yield (
            "unusable",
            f"Column {name} has the type {facts.type}, which cannot be a feature. "
            f"Flatten it, or leave it out with {option('ignore', [facts.name])}.",
        )
    elif facts.infinite:
        yield (
            "infinite",
            f"Column {name} has {facts.infinite:,} infinite values. "
            f"Correct them, or drop their rows with {option('on_bad_row', 'skip')}.",
        )
    elif facts.missing == rows:
        yield "constant", f"Column {name} is missing in every row."
    elif facts.role == "numeric" and facts.low == facts.high and not facts.missing and rows > 1:
        yield "constant", f"Column {name} has the same value in every row."


def compare_shards(facts: ColumnFacts, columns: MatchedColumns) -> Iterator[tuple[str, str]]:
    """Give the kind and the message of the plainest way in which a column differs between shards."""
    name, missing, means = quoted(facts.name), facts.shard_missing, facts.shard_means
    kinds = {
        "dates" if is_date(kind) else {"string": "text"}.get(kind_of(kind), "numbers"): shard.name
        for kind, shard in columns.types[facts.name].items()
        if kind_of(kind) in ("number", "string")
    }
    if facts.name in columns.lacking:
        yield (
            "shards",
            f"{columns.lacking[facts.name].name} lacks the column {name}, which other shards have.",
        )
    elif len(kinds) > 1:
        yield (
            "shards",
            f"Column {name} holds " + " but ".join(f"{k} in {shard}" for k, shard in kinds.items()) + ".",
        )
    elif missing.gap > 0.5:
        (low, first), (high, second) = missing.low, missing.high
        yield "shards", f"Column {name} is missing in {low:.0%} of {first}, but in {high:.0%} of {second}."
    elif (
        facts.role == "numeric"
        and means.gap > facts.shard_spread
        and not (facts.rising or is_date(facts.type))
    ):
        (low, first), (high, second) = means.low, means.high
        yield "shards", f"Column {name} has a mean of {low:.4g} in {first}, but of {high:.4g} in {second}."
