"""Tables of counts and ids: a click log, the same as it drifts, and id columns of unequal worth."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_tools.levels import Levels, power_law
from fastsgd.app.synthetic import SEPARATION, Labels, feature_rng, label_chunks, log_odds, model_rng

NUMERIC = tuple(f"n{number}" for number in range(13))
CATEGORICAL = tuple(f"s{number}" for number in range(26))

CHUNK_ROWS = 2**16
_LARGEST_COUNT = 50_000
_MISSING = 0  # the level of an empty cell, in every column
_SPREAD = SEPARATION / math.sqrt(len(NUMERIC) + len(CATEGORICAL))
# An odd multiplier scrambles 32-bit numbers, and its inverse unscrambles them.
_SCRAMBLE = 0x9E3779B1
_UNSCRAMBLE = pow(_SCRAMBLE, -1, 2**32)


def _with_missing(shares: NDArray[np.float64], missing: float) -> NDArray[np.float64]:
    return np.concatenate([[missing], (1 - missing) * shares])


class _Counts:
    """Whole numbers as float32, with a power-law tail. The margin is linear in log(1 + count)."""

    def __init__(self, rng: np.random.Generator, missing: float) -> None:
        shares, logs = power_law(_LARGEST_COUNT, rng.uniform(1.5, 2.2)), np.log1p(np.arange(_LARGEST_COUNT))
        logs -= shares @ logs
        effects = rng.normal(0, _SPREAD) * logs / math.sqrt(shares @ logs**2)
        self.levels = Levels(_with_missing(shares, missing), np.append(rng.normal(0, _SPREAD), effects))

    def encode(self, levels: NDArray[Any]) -> pa.Array:
        return pa.array((levels - 1).astype(np.float32), mask=levels == _MISSING)

    def decode(self, column: pa.Array) -> NDArray[Any]:
        return column.fill_null(-1).to_numpy().astype(np.intp) + 1


class _Ids:
    """Strings of eight hexadecimal digits, each with its own effect on the margin."""

    def __init__(self, rng: np.random.Generator, missing: float, count: int, spread: float = _SPREAD) -> None:
        self._shares, self._spread = _with_missing(power_law(count), missing), spread
        self._effects = rng.normal(0, spread, count + 1)
        self.levels = Levels(self._shares, self._effects)
        self._salt = rng.integers(2**32, dtype=np.uint32)
        # A level's id. When it is replaced, it grows by the number of levels.
        self._ids = np.arange(count + 1, dtype=np.uint32)

    def age(self, rng: np.random.Generator, days: int, drift: float, turnover: float) -> None:
        """Each day, renew the share `drift` of each effect's variance and the share `turnover` of the ids."""
        for _ in range(days):
            replaced = rng.random(len(self._ids)) < turnover
            self._ids[replaced] += len(self._ids)
            renewed, fresh = np.where(replaced, 1, drift), rng.normal(0, self._spread, len(self._ids))
            self._effects = np.sqrt(1 - renewed) * self._effects + np.sqrt(renewed) * fresh
        self.levels = Levels(self._shares, self._effects)

    def encode(self, levels: NDArray[Any]) -> pa.Array:
        present = levels != _MISSING
        ids = (self._ids[levels[present]] + self._salt) * np.uint32(_SCRAMBLE)
        return pa.StringArray.from_buffers(
            len(levels),
            pa.py_buffer(np.append(0, 8 * np.cumsum(present)).astype(np.int32)),
            pa.py_buffer(ids.astype(">u4").tobytes().hex().encode()),
            pa.py_buffer(np.packbits(present, bitorder="little")),
        )

    def decode(self, column: pa.Array) -> NDArray[Any]:
        levels = np.full(len(column), _MISSING)
        if len(present := column.drop_null().cast(pa.binary(8))):
            digits = present.buffers()[1].slice(8 * present.offset, 8 * len(present)).to_pybytes()
            ids = np.frombuffer(bytes.fromhex(digits.decode()), ">u4")
            levels[np.asarray(column.is_valid())] = (ids * np.uint32(_UNSCRAMBLE) - self._salt) % len(
                self._ids
            )
        return levels


class TableProblem:
    """Arrow rows whose columns are independent given the label, with the methods of `DenseProblem`."""

    def __init__(self, positive_rate: float) -> None:
        self.positive_rate, self.intercept = positive_rate, log_odds(positive_rate)
        self._columns: dict[str, _Counts | _Ids] = {}

    def margins(self, X: pa.RecordBatch | pa.Table) -> NDArray[np.float64]:
        """The true log odds of each row."""
        margins = np.full(len(X), self.intercept)
        for name, column in self._columns.items():
            cells = X[name].combine_chunks() if isinstance(X, pa.Table) else X[name]
            margins += column.levels.log_ratios[column.decode(cells)]
        return margins

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[pa.RecordBatch, Labels]]:
        """`rows` rows as `(X, y)` pairs, of about 24 MB each by default."""
        if chunk_rows is None:
            chunk_rows = CHUNK_ROWS
        columns = list(zip(self._columns.values(), feature_rng(seed).spawn(len(self._columns)), strict=True))
        for y in label_chunks(rows, self.positive_rate, seed, sort, chunk_rows):
            cells = [column.encode(column.levels.draw(rng, y)) for column, rng in columns]
            yield pa.RecordBatch.from_arrays(cells, names=list(self._columns)), y

    def arrays(self, rows: int, *, seed: int = 0, sort: bool = False) -> tuple[pa.Table, Labels]:
        """The rows of `chunks`, all at once."""
        batches, labels = zip(*self.chunks(rows, seed=seed, sort=sort), strict=True)
        return pa.Table.from_batches(batches), np.concatenate(labels)


class ClickProblem(TableProblem):
    """Arrow rows of 13 counts (`n0`, ...) and 26 ids (`s0`, ...).

    The id columns have from 4 to `categories` distinct values. As in real logs, a count acts through its
    logarithm, so a model that is linear in the raw counts cannot quite reach the true margins.
    """

    def __init__(self, categories: int = 500_000, positive_rate: float = 0.25, seed: int = 0) -> None:
        if categories < 4:
            raise ValueError(f"The largest column needs at least 4 categories, not {categories}.")
        super().__init__(positive_rate)
        rng = model_rng(seed)
        sizes = rng.permutation(np.geomspace(4, categories, len(CATEGORICAL)).round().astype(int))
        for number, name in enumerate(NUMERIC):
            self._columns[name] = _Counts(rng, missing=(0.0, 0.05, 0.2, 0.45)[number % 4])
        for number, name in enumerate(CATEGORICAL):
            self._columns[name] = _Ids(rng, missing=(0.0, 0.0, 0.03, 0.3)[number % 4], count=sizes[number])


class DriftingProblem(ClickProblem):
    """`ClickProblem` as it stands on a given `day`, counted from 0. Give each day's rows their own seed.

    Every day the ids' effects take a step of a random walk, which renews the share `drift` of their
    variance, and the share `turnover` of the ids gives way to new ones. With both at 0 every day is alike.
    """

    def __init__(
        self,
        day: int = 0,
        categories: int = 20_000,
        drift: float = 0.03,
        turnover: float = 0.01,
        positive_rate: float = 0.25,
        seed: int = 0,
    ) -> None:
        if day < 0 or not (0 <= drift <= 1 and 0 <= turnover <= 1):
            raise ValueError(f"Give a day from 0 and shares of 0 to 1, not {day}, {drift} and {turnover}.")
        super().__init__(categories, positive_rate, seed)
        for column, rng in zip(
            self._columns.values(), model_rng(seed).spawn(len(self._columns)), strict=True
        ):
            if isinstance(column, _Ids):
                column.age(rng, day, drift, turnover)


class IdProblem(TableProblem):
    """Id columns `s0`, `s1`, ..., each given as its number of ids and the standard deviation of their effects.

    The best penalty on a column's summed loss is `1 / deviation**2`, so no one penalty suits them all. By
    default a large column and a small one matter, one matters a little, and three are noise. `unique` adds a
    column of noise, `id`, whose values never repeat.
    """

    COLUMNS = ((5000, 1.5), (30, 0.7), (1000, 0.2), (20_000, 0.0), (5000, 0.0), (500, 0.0))

    def __init__(
        self,
        columns: Sequence[tuple[int, float]] = COLUMNS,
        positive_rate: float = 0.25,
        seed: int = 0,
        unique: bool = False,
    ) -> None:
        super().__init__(positive_rate)
        rng = model_rng(seed)
        for number, (count, spread) in enumerate(columns):
            self._columns[f"s{number}"] = _Ids(rng, 0.0, count, spread)
        self._unique = unique

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[pa.RecordBatch, Labels]]:
        first = (seed + 1) * 10**12
        for X, y in super().chunks(rows, seed=seed, sort=sort, chunk_rows=chunk_rows):
            if self._unique:
                numbers = pa.array(first + np.arange(len(y))).cast(pa.string())
                X = X.append_column("id", pc.binary_join_element_wise("r", numbers, ""))
            first += len(y)
            yield X, y
