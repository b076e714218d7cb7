"""How the kernel reaches the registered losses and update rules, in ways that Numba can cache."""

from collections.abc import Callable
from typing import Any

from numba.extending import overload

from fastsgd.core.jit import INLINE_FLAGS, inline
from fastsgd.core.losses import LOSSES, Loss
from fastsgd.core.simd.vector import Vec


def _rule_method(name: str) -> Callable[..., Any]:
    """`method(rule, ...)`, resolved when compiling, from the type of `rule`."""

    def method(rule: Any, *arguments: Any) -> Any:
        return getattr(rule, name)(*arguments)

    @overload(method, jit_options=INLINE_FLAGS)
    def _resolve(rule, *arguments):  # type: ignore[no-untyped-def]  # Numba compares the two signatures.
        compiled = inline(getattr(rule.instance_class, name))
        return lambda rule, *arguments: compiled(*arguments)

    return method


advance = _rule_method("advance")
update = _rule_method("update")
idle = _rule_method("idle")


def _loss_switch(losses: list[type[Loss]]) -> Callable[[int, Vec], tuple[Vec, Vec]]:
    """`switch(number, z)`, resolved when running: a branch for eight rows spares a compilation a loss."""
    value, slope = inline(losses[0].value), inline(losses[0].slope)
    if len(losses) == 1:
        return inline(lambda number, z: (value(z), slope(z)))
    others = _loss_switch(losses[1:])
    return inline(lambda number, z: (value(z), slope(z)) if number == 0 else others(number - 1, z))


value_and_slope = _loss_switch(list(LOSSES.values()))


def loss_number(loss: type[Loss]) -> int:
    return list(LOSSES.values()).index(loss)
