"""The effects that a model learns beyond one weight a column, as its file stores them."""

import math
from dataclasses import dataclass

LEVELS = {
    "hour": tuple(f"{hour:02}" for hour in range(24)),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
}


@dataclass(frozen=True)
class Curve:
    """A numeric column's effect: a line, plus a weight at each knot that bends it.

    The column keeps its dense weight, which multiplies `inputs` interpolated between the knots. Those rise as
    the knots do, except across a long tail or the gap to a sentinel.
    """

    column: str
    knots: tuple[float, ...]
    inputs: tuple[float, ...]

    def __post_init__(self) -> None:
        rising = all(low < high for low, high in zip(self.knots, self.knots[1:], strict=False))
        if not (rising and 2 <= len(self.knots) == len(self.inputs)):
            raise ValueError(f"the knots of {self.column} do not make a curve")

    @property
    def is_even(self) -> bool:
        """Whether the inputs rise as the knots do all the way."""
        return math.isclose(self.inputs[-1] - self.inputs[0], self.knots[-1] - self.knots[0])

    @property
    def field(self) -> str:
        return f"curve({self.column})"

    @property
    def size(self) -> int:
        return len(self.knots)


@dataclass(frozen=True)
class Cycle:
    """A weight for each hour, weekday or month of a column of dates or times."""

    column: str
    unit: str  # a key of `LEVELS`
    zone: str | None  # None where the column's clock is read as it is written
    since: float  # the earliest second that training has seen

    @property
    def field(self) -> str:
        return f"{self.unit}({self.column})"

    @property
    def size(self) -> int:
        return len(LEVELS[self.unit])


@dataclass(frozen=True)
class Slope:
    """A numeric column in a cross, where it counts as `(input - centre) / scale`."""

    column: str
    centre: float
    scale: float
    limit: float | None = None  # of that quotient's size, beyond which it counts as missing

    @property
    def largest(self) -> float:
        return self.limit or math.inf
