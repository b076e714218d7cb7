"""One row of the benchmark: contestants that take turns at the same work."""

import contextlib
import math
import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from bench.jobs.base import Files
from bench.store import Data, Store
from bench.worker import JobError, MakeJob, Worker
from data_tools import constant_log_loss, excess_loss, log_loss

OURS, BASELINE = "fastsgd", "baseline"
QUICK_FACTOR = 50
ONCE = 8.0  # seconds, past which a contestant is timed only once
_WARM_UP_ROWS = 2000


@dataclass(frozen=True)
class Contestant:
    name: str
    make: MakeJob
    format: str
    # A peer is another library, which compiles nothing, so a few rows warm it. A limit only moves the bytes.
    kind: Literal["ours", "peer", "limit"] = "ours"
    optional: bool = False  # whether it runs only on request, being slow
    divisor: int = 1  # it gets the race's rows divided by this
    checkout: Path | None = None  # of the fastsgd that it imports, if not this one


@dataclass
class Score:
    """What was measured of one contestant."""

    kind: str = "ours"
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    peak_bytes: int | None = None  # above `data_bytes`, with the interpreter and its imports
    data_bytes: int = 0
    rows: int | None = None
    log_loss: float | None = None
    excess_loss: float | None = None
    facts: dict[str, Any] = field(default_factory=dict)
    error: str | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def cpu(self) -> float | None:
        return statistics.median(self.cpu_seconds) if self.cpu_seconds else None


class Verdict(NamedTuple):
    text: str
    bound: str
    figure: float
    met: bool


@dataclass(frozen=True)
class Target:
    """A bound on a figure, which is computed from the scores of the contestants named."""

    text: str
    names: tuple[str, ...]
    figure: Callable[..., float]
    least: float = -math.inf
    most: float = math.inf

    def judge(self, scores: dict[str, Score]) -> Iterator[Verdict]:
        """The verdict, unless one of the contestants was left out or failed."""
        if all(name in scores and scores[name].seconds and not scores[name].error for name in self.names):
            figure = float(self.figure(*(scores[name] for name in self.names)))
            bound = f"at most {self.most:g}" if self.most < math.inf else f"at least {self.least:g}"
            yield Verdict(self.text, bound, figure, self.least <= figure <= self.most)


@dataclass(frozen=True)
class Race:
    """The first contestant is the one that the others are compared with."""

    name: str
    title: str
    data: Data
    contestants: tuple[Contestant, ...]
    targets: tuple[Target, ...] = ()
    # Says how far the contestants' results agree, and raises `JobError` if they do not.
    check: Callable[[dict[str, Score]], str] | None = None
    shows: Literal["time", "cpu", "gil", "loss"] = "time"  # the figure that the race is about
    warm_divisor: int = 1  # of the rows that warm all but the peers
    # Whether another checkout does the first contestant's job too; or its own job, if it lacks a setting.
    baseline: MakeJob | bool = True

    def among(self, optional: bool, peers: bool, baseline: Path | None) -> "Race":
        """With or without optional contestants and peers, and with another checkout doing the first one's job."""
        first, *others = (entry for entry in self.contestants if optional or not entry.optional)
        others = [entry for entry in others if peers or entry.kind != "peer"]
        make = first.make if isinstance(self.baseline, bool) else self.baseline
        twin = (
            [replace(first, name=BASELINE, make=make, checkout=baseline)]
            if baseline and self.baseline
            else []
        )
        return replace(self, contestants=(first, *twin, *others), check=self.check if peers else None)


@dataclass
class Result:
    name: str
    title: str
    rows: int | None
    scores: dict[str, Score]
    shows: str = "time"
    notes: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    true_log_loss: float | None = None
    constant_log_loss: float | None = None


@contextlib.contextmanager
def recording_failure(score: Score) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        score.error = str(error)


def run_race(
    race: Race,
    store: Store,
    repeats: int,
    quick: bool = False,
    once: float = ONCE,
    earlier: Mapping[str, Score] = {},
) -> Result:
    """With no repeats, it only writes the data and warms each contestant, which compiles its kernels.

    A contestant that has taken over `once` seconds, here or in its `earlier` score, is not timed again.
    """

    def is_slow(score: Score) -> bool:
        return bool(score.seconds) and score.median > once

    kept = {name: score for name, score in earlier.items() if is_slow(score)}
    data = race.data.divided(QUICK_FACTOR) if quick else race.data
    test = data.test()
    truth = store.truth(test)
    scores = {entry.name: kept.get(entry.name, Score(entry.kind)) for entry in race.contestants}
    with contextlib.ExitStack() as stack:
        entries = []
        for contestant in race.contestants:
            if contestant.name in kept:
                continue
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=store.folder)))
            own, format = data.divided(contestant.divisor), contestant.format
            files = Files(store.file(own, format), store.file(test, format), scratch)
            divisor = max(1, data.rows // _WARM_UP_ROWS) if contestant.kind == "peer" else race.warm_divisor
            warm_up = files._replace(train=store.file(data.divided(divisor), format))
            worker = stack.enter_context(Worker(contestant.make, files, warm_up, contestant.checkout))
            entries.append((contestant, worker, scores[contestant.name]))
        for _, worker, score in entries:
            with recording_failure(score):
                worker.wait_until_warm()

        for _ in range(repeats if race.shows in ("time", "cpu") else min(repeats, 1)):
            for _, worker, score in entries:
                if not score.error and not is_slow(score):
                    with recording_failure(score):
                        seconds, cpu_seconds = worker.run()
                        score.seconds.append(seconds)
                        score.cpu_seconds.append(cpu_seconds)

        for contestant, worker, score in entries:
            if score.seconds and not score.error:
                with recording_failure(score):
                    _finish(worker, score, data.divided(contestant.divisor).rows, *truth)

    result = Result(race.name, race.title, data.rows, scores, race.shows)
    if any(score.log_loss is not None for score in scores.values()):
        result.true_log_loss, result.constant_log_loss = log_loss(*truth), constant_log_loss(truth[0])
    if race.check and repeats and not any(score.error for score in scores.values()):
        with recording_failure(scores[race.contestants[0].name]):
            result.notes.append(race.check(scores))
    result.verdicts = [verdict for target in race.targets for verdict in target.judge(scores)]
    return result


def _finish(worker: Worker, score: Score, rows: int, y: Any, true_margins: Any) -> None:
    score.peak_bytes, score.data_bytes, outcome = worker.finish()
    score.rows, score.facts = outcome.rows, outcome.facts
    if outcome.rows not in (None, rows):
        raise JobError(f"it counted {outcome.rows:,} rows an epoch, and the data has {rows:,}")
    if outcome.margins is not None:
        if not math.isfinite(loss := log_loss(y, outcome.margins)):
            raise JobError("its test loss is not finite")
        score.log_loss, score.excess_loss = loss, excess_loss(y, outcome.margins, true_margins)
