"""The kinds of target that a row of the benchmark can have."""

from bench.race import BASELINE, OURS, Target
from fastsgd.core.resources import parse_memory

MB = 1_000_000
ALLOWANCE = 300 * MB  # what a process may take beyond `memory`


def faster_than(other: str, times: float, who: str = OURS) -> Target:
    return Target(f"Speed of {who} over {other}", (who, other), lambda a, b: b.median / a.median, least=times)


def time_within(other: str, times: float, who: str = OURS) -> Target:
    return Target(f"Time of {who} over {other}", (who, other), lambda a, b: a.median / b.median, most=times)


def loss_within(other: str, nats: float) -> Target:
    return Target(f"Test loss above {other}", (OURS, other), lambda a, b: a.log_loss - b.log_loss, most=nats)


def loss_ratio_within(other: str, ratio: float) -> Target:
    return Target(f"Test loss over {other}", (OURS, other), lambda a, b: a.log_loss / b.log_loss, most=ratio)


def excess_within(other: str, points: float) -> Target:
    text = f"Points of excess loss above {other}"
    return Target(text, (OURS, other), lambda a, b: 100 * (a.excess_loss - b.excess_loss), most=points)


def peak_within(memory: str, who: str = OURS) -> Target:
    limit = (parse_memory(memory) + ALLOWANCE) / MB
    return Target(f"Peak MB of {who}", (who,), lambda score: score.peak_bytes / MB, most=limit)


def lock_within(percent: float) -> Target:
    text = "Percent of CPU time under the interpreter lock"
    return Target(text, (OURS,), lambda score: 100 * score.facts["gil_share"], most=percent)


NO_SLOWER = faster_than(BASELINE, 1)
