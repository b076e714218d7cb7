"""One row of the benchmark: contestants that take turns at the same work, judged against its targets."""

import contextlib
import functools
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from bench.jobs.base import Files
from bench.store import Data, Store
from bench.worker import JobError, MakeJob, Worker
from data_tools import constant_log_loss, excess_loss, log_loss

OURS = "fastsgd"
QUICK_FACTOR = 50
# A peer stops repeating once it has used this many seconds for each repeat asked for.
PEER_SECONDS = 4
_WARM_UP_ROWS = 2000


@dataclass(frozen=True)
class Contestant:
    name: str
    make: MakeJob
    format: str
    # A peer trains or scores with another library. It compiles nothing, so a few rows warm it.
    peer: bool = False
    divisor: int = 1  # it gets the race's rows divided by this


@dataclass(frozen=True)
class Target:
    """A bound on the ratio of two contestants' figures. With no `must`, the ratio is only shown."""

    over: str
    under: str
    must: float | None = None
    aim: float | None = None
    at_most: bool = False
    measure: Literal["median", "peak_bytes"] = "median"


@dataclass
class Score:
    """What was measured of one contestant."""

    seconds: list[float] = field(default_factory=list)
    median: float | None = None
    peak_bytes: int | None = None  # above `data_bytes`, with the interpreter and its imports
    data_bytes: int = 0
    rows: int | None = None
    log_loss: float | None = None
    excess_loss: float | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class Verdict:
    text: str
    met: bool | None = None  # None where nothing is required
    value: float | None = None


@dataclass(frozen=True)
class Race:
    name: str
    title: str
    data: Data
    contestants: tuple[Contestant, ...]
    targets: tuple[Target, ...] = ()
    loss_slack: float | None = 0.001  # how far fastsgd's excess loss may be above each peer's
    check: Callable[[dict[str, Score]], Verdict] | None = None
    timed: bool = True  # False where only the loss is compared, so that one run is enough


@dataclass
class Result:
    name: str
    title: str
    rows: int | None
    scores: dict[str, Score]
    verdicts: list[Verdict]
    true_log_loss: float | None = None
    constant_log_loss: float | None = None


@contextlib.contextmanager
def _recording_failure(score: Score) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        score.error = str(error)


def run_race(race: Race, store: Store, repeats: int, quick: bool = False) -> Result:
    data = race.data.divided(QUICK_FACTOR) if quick else race.data
    test = data.test()
    truth = functools.cache(test.truth)
    scores = {contestant.name: Score() for contestant in race.contestants}
    with contextlib.ExitStack() as stack:
        entries = []
        for contestant in race.contestants:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=store.folder)))
            own = data.divided(contestant.divisor)
            files = Files(store.file(own, contestant.format), store.file(test, contestant.format), scratch)
            few = own.divided(max(1, own.rows // _WARM_UP_ROWS)) if contestant.peer else own
            warm_up = files._replace(train=store.file(few, contestant.format))
            worker = stack.enter_context(Worker(contestant.make, files, warm_up))
            entries.append((contestant, worker, scores[contestant.name]))
        for _, worker, score in entries:
            with _recording_failure(score):
                worker.wait_until_warm()

        for _ in range(repeats if race.timed else 1):
            for contestant, worker, score in entries:
                if not score.error and not (contestant.peer and sum(score.seconds) > PEER_SECONDS * repeats):
                    with _recording_failure(score):
                        score.seconds.append(worker.run())

        for contestant, worker, score in entries:
            if not score.error:
                with _recording_failure(score):
                    _finish(worker, score, data.divided(contestant.divisor).rows, truth)

    result = Result(race.name, race.title, data.rows, scores, list(judge(race, scores)))
    if any(score.log_loss is not None for score in scores.values()):
        result.true_log_loss, result.constant_log_loss = log_loss(*truth()), constant_log_loss(truth()[0])
    return result


def _finish(worker: Worker, score: Score, rows: int, truth: Callable[[], tuple[Any, Any]]) -> None:
    score.peak_bytes, score.data_bytes, outcome = worker.finish()
    score.median, score.rows, score.facts = statistics.median(score.seconds), outcome.rows, outcome.facts
    if outcome.rows not in (None, rows):
        raise JobError(f"it counted {outcome.rows:,} rows an epoch, and the data has {rows:,}")
    if outcome.margins is not None:
        y, true_margins = truth()
        if not math.isfinite(loss := log_loss(y, outcome.margins)):
            raise JobError("its test loss is not finite")
        score.log_loss, score.excess_loss = loss, excess_loss(y, outcome.margins, true_margins)


def judge(race: Race, scores: dict[str, Score]) -> Iterator[Verdict]:
    """The race's targets against what was measured. A contestant that failed is compared with none."""
    sound = {name: score for name, score in scores.items() if not score.error}
    for target in race.targets:
        if target.over in sound and target.under in sound:
            over, under = (getattr(sound[name], target.measure) for name in (target.over, target.under))
            yield _judge_ratio(target, over / under)
    losses = {name: score.excess_loss for name, score in sound.items() if score.excess_loss is not None}
    if race.loss_slack is not None and OURS in losses:
        for peer in (c.name for c in race.contestants if c.peer and c.name in losses):
            gap = losses[OURS] - losses[peer]
            text = f"excess loss, {OURS} - {peer}: {100 * gap:+.2f} points"
            yield Verdict(f"{text} (must be at most {100 * race.loss_slack:g})", gap <= race.loss_slack, gap)
    if race.check and len(sound) == len(scores):
        yield race.check(scores)


def _judge_ratio(target: Target, ratio: float) -> Verdict:
    measure = "time" if target.measure == "median" else "memory"
    text = f"{measure}, {target.over} / {target.under}: {ratio:.2f}x"
    if target.must is None:
        return Verdict(text, None, ratio)
    text += f" (must be at {'most' if target.at_most else 'least'} {target.must:g}x"
    text += f", aim {target.aim:g}x)" if target.aim else ")"
    return Verdict(text, ratio <= target.must if target.at_most else ratio >= target.must, ratio)
