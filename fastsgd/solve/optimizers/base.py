"""What an update rule is: a few formulas over a weight and two numbers of state kept beside it."""

from typing import NamedTuple, Protocol

from fastsgd.core.simd.vector import Vec, formula, maximum, minimum, where

# A weight and its two numbers of state.
Cell = tuple[Vec, Vec, Vec]


class Tick(NamedTuple):
    """One update, as a rule sees it.

    Penalties fall due on a *clock*, which each update advances by an amount that the rule chooses. A sparse
    weight remembers the clock at its last update, and settles the whole gap when a batch next needs it.
    """

    step: float
    rows: float  # in the batch
    gap: float  # the clock's advance in this update
    clock: float  # since training began, this update included
    l2: float
    l1_due: float  # the sum of l1 * gap, since training began
    l2_due: float  # likewise
    factor: Vec = 1.0  # the multiple of both penalties that each weight pays


class Optimizer(Protocol):
    """An update rule. Its class is a NamedTuple, whose type selects the kernel that Numba caches for it."""

    @property
    def default_step(self) -> float:
        """The first step size, or 0 to search for one."""

    @property
    def sparse_ratio(self) -> float:
        """Sparse weights' step, over dense weights'."""

    @property
    def sums_squares(self) -> bool:
        """Whether its first number of state is 1 plus the sum of the squared gradients."""

    @staticmethod
    def start(weight: Vec) -> Cell:
        """The state in which training begins from these weights."""

    @staticmethod
    def advance(step: float, rows: float, l2: float) -> float:
        """How far an update moves the clock."""

    @staticmethod
    def update(weight: Vec, a: Vec, b: Vec, gradient: Vec, tick: Tick) -> Cell:
        """Apply a batch's summed gradient, and this update's penalty."""

    @staticmethod
    def idle(weight: Vec, a: Vec, b: Vec, gap: Vec, tick: Tick) -> Cell:
        """Apply the penalty for a gap in the clock during which the gradient was zero."""

    @staticmethod
    def place(weight: Vec, a: Vec, b: Vec, tick: Tick) -> Cell:
        """The state that gives this weight, and keeps what `a` and `b` have gathered."""

    @staticmethod
    def result(weight: Vec, a: Vec, b: Vec) -> Vec:
        """The weights that the model gets."""


@formula
def with_factor(tick: Tick, factor: Vec) -> Tick:
    return Tick(tick.step, tick.rows, tick.gap, tick.clock, tick.l2, tick.l1_due, tick.l2_due, factor)


@formula
def pay_l1(weight: Vec, paid: Vec, tick: Tick, rate: Vec, price: Vec) -> tuple[Vec, Vec]:
    """The cumulative L1 penalty (Tsuruoka, Tsujii and Ananiadou, 2009): move towards zero, never past it.

    `paid` is signed, so that noise which pushes a weight both ways does not use up what is due. A unit of
    penalty moves the weight by `rate`; `price` is `1 / rate`.
    """
    if tick.l1_due == 0:
        return weight, paid
    due = tick.l1_due * tick.factor
    down = minimum(weight, maximum(due + paid, 0) * rate)
    up = minimum(-weight, maximum(due - paid, 0) * rate)
    move = where(weight > 0, -down, up)
    return weight + move, paid + move * price
