"""Rows in memory that stand for all the data, on which the objective can be measured as often as needed."""

import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.pool import Pool, shared_map
from fastsgd.core.rows import Rows
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Coordinates, Lookup, Tile
from fastsgd.solve.objective.derivatives import Curvature, Derivatives, Sketch, sums_bytes
from fastsgd.stream.dictionary import Folding, merge_dictionary

# No small seed: data that was itself generated from it would be drawn by its own values.
_THINNING = 0x7415_C0DE_51AB
_LANE_BYTES = 8_000_000  # that work on a tile may take
_FEW_NONZEROS = 500_000
T = TypeVar("T")
Numbered = Iterable[tuple[int, Tile]]


@dataclass(frozen=True)
class Sample:
    rows: Rows
    numbers: NDArray[np.int64]  # of those rows in the data
    stands_for: Floats  # by label code: how many rows of the data each one does
    is_whole: bool  # whether these are all the rows
    coordinates: Coordinates
    outputs: int
    fields: int  # 1 where rows bring their own indices
    room: float  # bytes for working on it
    threads: int
    helper: Pool  # of one thread, which works beside the caller's if there may be two
    _kept: dict[int, Tile] = field(default_factory=dict, init=False, repr=False)

    def over(self, coordinates: Coordinates) -> "Sample":
        """The same rows in other coordinates. The tiles are kept where they can be."""
        return (
            self
            if np.array_equal(coordinates.used, self.coordinates.used)
            else replace(self, coordinates=coordinates)
        )

    def subset(self, picks: NDArray[np.int64]) -> "Sample":
        """Keep these rows, in the same coordinates."""
        return replace(self, rows=self.rows.take(picks), numbers=self.numbers[picks], room=self.room / 2)

    def narrowed(self, picks: NDArray[np.int64]) -> "Sample":
        """Keep these rows, and the coordinates that they use."""
        return self._holding(self.rows.take(picks), self.numbers[picks])

    def redrawn(self, rows: Rows, numbers: NDArray[np.int64]) -> "Sample":
        """Let these rows stand for the same data, in the coordinates that they use."""
        old, new = (np.bincount(each.codes, minlength=len(self.stands_for)) for each in (self.rows, rows))
        stands_for = self.stands_for * old.clip(1) / new.clip(1)
        return replace(self._holding(rows, numbers), is_whole=False, stands_for=stands_for)

    def _holding(self, rows: Rows, numbers: NDArray[np.int64]) -> "Sample":
        rows, was = merge_dictionary(rows, Folding()), self.coordinates
        coordinates = Coordinates.of(rows, was.scaling, was.intercept)
        return replace(self, rows=rows, numbers=numbers, coordinates=coordinates)

    @functools.cached_property
    def groups(self) -> NDArray[np.int64]:
        """The group of the prior that each coordinate is in; the intercept's comes after all the others."""
        coordinates, rows = self.coordinates, self.rows
        groups = np.pad((coordinates.used >= 0).astype(np.int64), (coordinates.dense, 0))
        groups[coordinates.find(rows.slots)] = rows.fields + 1
        if len(coordinates.scaling.dense_slots):  # They pay the same penalty as the other slots.
            groups[: coordinates.dense] = 1
        groups[0] = 1 + self.fields
        return groups

    def sum_groups(self, values: NDArray[Any]) -> Floats:
        """Sum by group these values of the coordinates, over any outputs too. The intercept is left out."""
        by_coordinate = values.reshape(len(values), -1).sum(axis=1)
        return np.asarray(np.bincount(self.groups, by_coordinate, self.fields + 2)[:-1], np.float64)

    def sum_powers(self, *powers: int) -> Floats:
        """Sum for each coordinate these powers of its sparse values, in one pass. 0 counts them."""
        shape = len(powers), self.coordinates.size
        if not len(self.coordinates.used):
            return np.zeros(shape)

        def summed(tiles: Numbered) -> Floats:
            sums = np.zeros(shape)
            for _, tile in tiles:
                for total, power in zip(sums, powers, strict=True):
                    np.add.at(total, tile.indices, tile.values.astype(np.float64) ** power if power else 1.0)
            return sums

        return functools.reduce(np.add, self.in_lanes(summed, 8 * len(powers) * self.coordinates.size))

    def average_squares(self) -> Floats:
        """Find for each group the mean over the rows of its summed squares."""
        squares = self.sum_groups(self.sum_powers(2)[0])
        squares[0] = len(self.rows) * (self.coordinates.dense - 1)
        return squares / len(self.rows)

    def find_single(self, uses: NDArray[Any]) -> NDArray[np.bool_]:
        """Mark the groups that have at most about one value a row, given the `uses` of each coordinate."""
        return self.sum_groups(uses) < 1.5 * len(self.rows)

    def weighed(self, objective: Objective) -> Objective:
        """The objective with each row counted for all that it stands for."""
        return replace(objective, factors=objective.factors * self.stands_for)

    def count_effective_rows(self, objective: Objective) -> tuple[float, float]:
        """Count the rows of weight 1 that would tell as much as the sample does, and as all the data.

        Unequal weights tell less than their sum, by the ratio of the loss's curvature to its gradient's variance.
        """
        rows, rates = self.rows, objective.rates
        weights, copies = objective.weights(rows), self.stands_for[rows.codes]
        own = objective.output_of[rows.codes]
        errors = np.maximum(rates @ rates + np.where(own >= 0, 1 - 2 * rates[own], 0), 1e-18)
        known, noise = (weights * copies).sum() * (weights * copies) @ errors, weights**2 * copies * errors
        return (known / (noise @ copies), known / noise.sum()) if noise.any() else (1.0, 1.0)

    def count_data(self) -> int:
        """Count the rows that these stand for."""
        return round(self.stands_for[self.rows.codes].sum())

    def count_rarer(self, objective: Objective) -> int:
        """Count the rows outside the commonest class."""
        return len(self.rows) - int(np.bincount(objective.numbers[self.rows.codes]).max())

    def sketch(self, outputs: int, slots: int | None = None, count: int = 0) -> Sketch:
        """Plan it for at most so many of the commonest `slots`, and for `count` rows if not for its own."""
        few, rows = replace(self.coordinates, used=self.coordinates.used[:slots]), len(self.rows)
        return Sketch.of(few, count or rows, len(self.rows.indices) / rows, outputs, self.room / 2)

    def count_affordable(self, searches: float = 1) -> float:
        """Count the outputs for which so many searches fit. A weight takes about 300 bytes, and a slot as many more."""
        weights = np.clip(self.room / 128, 120_000, 1_600_000)
        return float(weights / searches / self.coordinates.size - 1)

    def tiles(self) -> Iterable[Tile]:
        return map(self._tile, range(len(self._spans)))

    def list_slots(self) -> tuple[NDArray[np.int64], NDArray[np.uint32]]:
        """Give how many sparse values each row has, and the coordinates of them all, row after row."""
        lengths, indices = zip(*((np.diff(tile.indptr), tile.indices) for tile in self.tiles()), strict=True)
        return np.concatenate(lengths), np.concatenate(indices)

    def few_tiles(self) -> Iterable[Tile]:
        """Some from all over the sample, which are enough to measure along a few directions."""
        step = max(1, round(len(self.rows.indices) / _FEW_NONZEROS))
        return map(self._tile, range(0, len(self._spans), step))

    def _tile(self, at: int) -> Tile:
        """Tiles are kept if there is room for all."""
        if (tile := self._kept.get(at)) is None:
            rows = self.coordinates.place(
                self.rows.slice(self._spans[at].start, self._spans[at].stop), self._lookup
            )
            tile = self.coordinates.make_tile(rows, self.outputs)
            if len(self.rows) * tile.dense[0].nbytes + 8 * len(self.rows.indices) <= self.room / 2:
                self._kept[at] = tile
        return tile

    @functools.cached_property
    def _spans(self) -> list[range]:
        return self.coordinates.cut(self.rows, self.outputs)

    def in_lanes(self, work: Callable[[Numbered], T], result_bytes: float) -> list[T]:
        """The result of `work` for each share of the tiles. The shares do not depend on the threads, nor do sums."""
        count = len(self._spans)
        if count < 2 or _LANE_BYTES + 2 * result_bytes > self.room / 4:
            return [work(enumerate(self.tiles()))]
        shares = [((at, self._tile(at)) for at in range(lane, count, 2)) for lane in range(2)]
        return list(shared_map(self.helper, self.threads, work, shares))

    @functools.cached_property
    def _lookup(self) -> Lookup:
        return self.coordinates.look_up(self.rows)

    def derivatives(
        self, objective: Objective, point: Floats, sketch: Sketch | None, width: float
    ) -> Derivatives:
        def summed(tiles: Numbered) -> Derivatives:
            found = Derivatives.zeros(point, self.coordinates.dense, sketch)
            for _, tile in tiles:
                found.add(tile, objective, point, sketch, width)
            return found.settle()

        return functools.reduce(
            Derivatives.merge, self.in_lanes(summed, sums_bytes(point, sketch))
        ).averaged()

    def sum_curvature(
        self, point: Floats, sketch: Sketch, by_row: Callable[[int, Tile], Floats]
    ) -> Curvature:
        """Sum it without a gradient, from the second derivatives of the rows of each numbered tile."""

        def summed(tiles: Numbered) -> Curvature:
            found = Curvature.zeros(point, self.coordinates.dense, sketch)
            with np.errstate(over="ignore", invalid="ignore"):
                for at, tile in tiles:
                    found.add(tile, by_row(at, tile), sketch)
            return found.settle()

        return functools.reduce(Curvature.merge, self.in_lanes(summed, sums_bytes(point, sketch)))

    def by_tile(self, work: Callable[[Tile], T], work_bytes: float = 0) -> list[T]:
        """Give the result of `work` for each tile, in their order."""

        def run(tiles: Numbered) -> list[tuple[int, T]]:
            with np.errstate(over="ignore", invalid="ignore"):
                return [(at, work(tile)) for at, tile in tiles]

        found = dict(itertools.chain(*self.in_lanes(run, work_bytes)))
        return [found[at] for at in range(len(found))]

    def measure_margins(self, point: Floats) -> Floats:
        return np.concatenate(self.by_tile(lambda tile: tile.times(point)))

    def measure_losses(self, objective: Objective, point: Floats) -> Floats:
        """Give each row's loss, without its weight."""
        return np.concatenate(self.by_tile(lambda tile: objective.losses(tile.codes, tile.times(point))))

    def estimate_bend(self, objective: Objective, point: Floats, step: Floats) -> Floats:
        """Estimate by output how much the slope of the mean loss along a step grows in the course of it."""
        bend, mass = np.zeros(point.shape[1]), 0.0
        for tile in self.few_tiles():
            margins, moves, weights = tile.times(point), tile.times(step), objective.weights(tile)
            before, after = (
                objective.differentiate(tile.codes, each, weights).slopes
                for each in (margins, margins + moves)
            )
            bend, mass = bend + np.einsum("ik,ik->k", after - before, moves), mass + weights.sum()
        return bend / mass

    def thinned(self, count: int) -> "Sample":
        """At most about `count` rows, the commoner labels giving up theirs first."""
        if len(self.rows) <= count:
            return self
        sizes = np.bincount(self.rows.codes, minlength=len(self.stands_for))
        chance = shares(sizes, count)[self.rows.codes]
        picks = np.flatnonzero(np.random.default_rng(_THINNING).random(len(chance)) < chance)
        return self.redrawn(self.rows.take(picks), self.numbers[picks])


def shares(sizes: NDArray[Any], count: int) -> Floats:
    """The share of each label's rows to keep so that `count` remain, with none cut below the others."""
    ordered = np.sort(sizes)
    caps = (count - (np.cumsum(ordered) - ordered)) / np.arange(len(sizes), 0, -1)
    return np.minimum(caps.max() / np.maximum(sizes, 1e-9), 1)
