"""What solvers are given: all that is settled before the first update."""

from dataclasses import dataclass
from typing import NamedTuple

from fastsgd.core.settings import Settings
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features
from fastsgd.solve.fingerprints import Fingerprints
from fastsgd.solve.intercept import InterceptRule
from fastsgd.solve.memory import Memory
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.repeats import Repeats
from fastsgd.solve.sgd.updater import Updater
from fastsgd.solve.sgd.whitening import Whitening
from fastsgd.stream.counts import Counts
from fastsgd.stream.feeds import Feed
from fastsgd.stream.plan import Plan
from fastsgd.stream.selection import Selection


class Units(NamedTuple):
    """Rows' weights count against their mean over all the runs, as they would in a single one."""

    mean_weight: float
    own: float  # the mean of this run's rows, over that
    earlier: float  # likewise
    # Where the class weights change, so do those of the earlier rows.
    gain: float = 1.0  # the factor on their curvature
    shift: Floats | float = 0.0  # by output, of their best intercept


@dataclass(frozen=True)
class Trial:
    """One combination of settings, with what follows from them."""

    settings: Settings  # in force
    chosen: tuple[str, ...]  # the settings that the engine chose
    updater: Updater
    memory: Memory | None  # of the rows that earlier runs learned from
    intercept: InterceptRule | None  # that goes with it
    tightened: float  # as in `Prior`
    units: Units
    evidence: float | None  # as in `Penalties`

    @property
    def objective(self) -> Objective:
        return self.updater.objective


@dataclass(frozen=True)
class Past:
    """How the rows of earlier runs weigh against this one's."""

    rows_seen: float  # this run's, and the earlier ones for as much as they still count. Repeats count once.
    repeats: Repeats
    fingerprints: Fingerprints  # of all those rows
    fading: float  # how much the earlier rows still count
    own_share: float = 1.0  # of `rows_seen`, that this run's are
    mean_weight: float | None = None  # of the earlier rows, class weights included, if it is known
    leaked: float = 0.0  # the share of the held-out rows that earlier runs learned from


@dataclass(frozen=True)
class Problem:
    """The trials differ only in what leaves the features and the plan alone."""

    features: Features
    scaling: Scaling
    squares: Floats  # each dense column's mean square in scales, without far cells, and 1 at least
    feed: Feed
    counts: Counts
    plan: Plan
    selection: Selection
    rows: float  # that an epoch is expected to learn from
    past: Past
    outputs: int
    epochs: int  # of SGD
    most_slots: int  # that memory holds
    whitening: Whitening | None = None  # These two are made from the rest.
    trials: tuple[Trial, ...] = ()
