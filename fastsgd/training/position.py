"""Where a run stands between two buffers. It is never changed in place, so any moment is safe to save."""

from dataclasses import dataclass
from typing import Any

from fastsgd.training.learner import State
from fastsgd.transforms.scaling import Scaling


@dataclass(frozen=True)
class Best:
    """The epoch with the best validation so far."""

    epoch: int
    score: float
    states: tuple[State, ...]
    scaling: Scaling


@dataclass(frozen=True)
class Course:
    """One trial's progress."""

    step: float  # the first step size
    states: tuple[State, ...]
    history: tuple[dict[str, Any], ...] = ()
    best: Best | None = None
    stopped: bool = False
    failure: str | None = None  # why it diverged


@dataclass(frozen=True)
class Position:
    epoch: int
    buffer: int
    scaling: Scaling
    courses: tuple[Course, ...]
    missing: int = 0  # values, in the first epoch

    @property
    def running(self) -> list[int]:
        return [at for at, course in enumerate(self.courses) if not course.stopped]
