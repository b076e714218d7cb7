"""A log of nested ids in the order of time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import special

from data_tools.clicks import CHUNK_ROWS, TableProblem
from data_tools.levels import power_law
from fastsgd.app.synthetic import Labels, feature_rng, model_rng

_GENERATIONS = 10  # of ads, in the course of the log
_ADS_A_CAMPAIGN, _CAMPAIGNS_AN_ADVERTISER = 10, 20
_SITES, _DEVICES = 5000, 8
# The standard deviation of each column's effects.
_SPREADS = {"ad": 0.4, "campaign": 0.6, "advertiser": 0.8, "site": 0.6, "device": 0.3}


class NestedProblem(TableProblem):
    """Ids of an `ad`, its `campaign` and its `advertiser`, and of a `site` and a `device`, sorted by time.

    An ad runs for about a tenth of the log and a campaign for two tenths, so no stretch of the file is a
    fair sample. Every seed covers the same span of time, at any number of rows. The label is drawn from the
    margin, so `positive_rate` is that of a row whose effects sum to zero.
    """

    def __init__(self, ads: int = 200_000, positive_rate: float = 0.2, seed: int = 0) -> None:
        if ads < 1000:
            raise ValueError(f"There must be at least 1,000 ads, not {ads}.")
        super().__init__(positive_rate)
        rng = model_rng(seed)
        # A placement shows one ad after another, and neighbouring placements share their campaigns.
        self._placements = ads // _GENERATIONS
        self._placement_edges = np.cumsum(rng.permutation(power_law(self._placements, 0.8)))[:-1]
        self._site_edges = np.cumsum(power_law(_SITES))[:-1]
        self._phases = rng.random(self._placements)
        self._effects = {name: rng.normal(0, spread, max(ads, _SITES)) for name, spread in _SPREADS.items()}

    def margins(self, X: pa.RecordBatch | pa.Table) -> NDArray[np.float64]:
        ids = {name: pc.utf8_slice_codeunits(X[name], 1).cast(pa.int64()) for name in _SPREADS}
        return self._sum_effects({name: np.asarray(column) for name, column in ids.items()})

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[pa.RecordBatch, Labels]]:
        if sort:
            raise ValueError("These rows are sorted by time, and cannot be sorted by label.")
        rng, chunk_rows = feature_rng(seed), chunk_rows or CHUNK_ROWS
        for start in range(0, rows, chunk_rows):
            time = np.arange(start, min(start + chunk_rows, rows)) / rows
            placement_draws, site_draws, device_draws, label_draws = rng.random((len(time), 4)).T
            placement = np.searchsorted(self._placement_edges, placement_draws)
            generation = (time * (_GENERATIONS - 1) + self._phases[placement]).astype(np.intp)
            group = placement // (_ADS_A_CAMPAIGN // 2)
            ids = {
                "ad": placement * _GENERATIONS + generation,
                "campaign": group * (_GENERATIONS // 2) + generation // 2,
                "advertiser": group // (_CAMPAIGNS_AN_ADVERTISER // (_GENERATIONS // 2)),
                "site": np.searchsorted(self._site_edges, site_draws),
                "device": (device_draws**2 * _DEVICES).astype(np.intp),
            }
            cells = {
                name: pc.binary_join_element_wise(name[0], pa.array(column).cast(pa.string()), "")
                for name, column in ids.items()
            }
            yield (
                pa.record_batch(cells),
                (label_draws < special.expit(self._sum_effects(ids))).astype(np.int8),
            )

    def _sum_effects(self, ids: dict[str, NDArray[np.intp]]) -> NDArray[np.float64]:
        return self.intercept + np.sum([self._effects[name][ids[name]] for name in ids], axis=0)
