"""What a solver is given, what it does, and the positions that it yields."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings
from fastsgd.features.scaling.dense import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Linear
from fastsgd.solve.gap import Gap
from fastsgd.solve.lbfgs.solver import Iterate
from fastsgd.solve.objective import Objective
from fastsgd.stream.counts import Counts
from fastsgd.stream.feeds import Feed
from fastsgd.stream.plan import Plan
from fastsgd.stream.selection import Selection

States = tuple[Any, ...]  # a solver's own plain data, for each output


@dataclass(frozen=True)
class Trial:
    """One combination of settings."""

    settings: Settings  # in force; a `learning_rate` of None is the solver's to find
    chosen: tuple[str, ...]  # the settings that the engine chose
    objective: Objective


@dataclass(frozen=True)
class Setup:
    """All that is settled before the first update. The trials differ only in what leaves the plan alone."""

    features: Features
    feed: Feed
    counts: Counts
    plan: Plan
    workers: int | None  # of a cluster, that the plan uses
    selection: Selection
    rows: float  # that an epoch is expected to learn from
    rows_seen: int  # by this run and those it continues
    epochs: int  # of SGD
    trials: tuple[Trial, ...]

    @property
    def settings(self) -> Settings:
        """For those that all trials share."""
        return self.trials[0].settings


@dataclass(frozen=True)
class Best:
    """The epoch with the best validation so far."""

    epoch: int
    score: float
    states: States
    scaling: Scaling


class Ending(NamedTuple):
    """How near the optimum a trial ended."""

    gap: float | None = None
    measured_on: str | None = None
    least: float = 0.0  # what the gap is known to exceed, where it is unknown
    shortage: float = 0.0  # bytes that finishing passes lacked

    @classmethod
    def of(cls, gap: Gap | None, whole: bool) -> "Ending":
        """A gap counts as measured where sampling errs by no more than a quarter of it, or a quarter of a point."""
        if gap is None:
            return cls()
        if gap.is_complete and gap.error <= max(gap.estimate / 4, 0.0025):
            return cls(float(gap.estimate), "all rows" if whole else "sample")
        return cls(least=max(0.0, float(gap.estimate - 3 * gap.error)))


@dataclass(frozen=True)
class TrialState:
    step: float  # the first step size
    states: States
    history: tuple[dict[str, Any], ...] = ()
    best: Best | None = None
    stopped: bool = False
    failure: str | None = None  # why it diverged
    iterate: Iterate | None = None  # of the finishing passes
    ending: Ending | None = None


@dataclass(frozen=True)
class Position:
    """Where a run stands between two buffers. It is never changed in place, so any moment is safe to save."""

    epoch: int
    buffer: int
    scaling: Scaling
    trials: tuple[TrialState, ...]
    missing: int = 0  # values, in the first epoch

    @property
    def running(self) -> list[int]:
        return [at for at, trial in enumerate(self.trials) if not trial.stopped]

    def updated(self, trials: Mapping[int, TrialState], **changes: Any) -> "Position":
        return replace(self, trials=tuple(trials.get(*each) for each in enumerate(self.trials)), **changes)


class Totals(NamedTuple):
    """Of an epoch so far."""

    rows: int
    loss: float  # the mean
    missing: int


class Solver(Protocol):
    def start(self, trial: Trial, scaling: Scaling, sample: Rows, init: Fitted | None) -> TrialState: ...

    def steps(self, position: Position) -> Generator[Position, None, None]:
        """Take the running trials towards the end of the epoch. It may end early, when one of them diverges."""

    def totals(self, states: States) -> Totals: ...

    def next_epoch(self, states: States) -> States:
        """The states with their totals at zero."""

    def weights(self, trial: Trial, states: States, scaling: Scaling) -> Linear: ...

    def moved_to(self, trial: Trial, states: States, linear: Linear, scaling: Scaling) -> States:
        """The states with these weights, which another solver reached."""

    def arrays(self, states: States) -> dict[str, NDArray[Any]]:
        """The states as files hold them."""

    def restore(self, trial: Trial, arrays: Mapping[str, NDArray[Any]]) -> States:
        """The reverse of `arrays`."""
