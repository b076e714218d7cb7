"""The benchmark's rows: the work, and who does it."""

from functools import partial

import numpy as np

from bench.jobs import exact, limits, ours, scikit_learn, snap, vw
from bench.race import OURS, Contestant, Race, Score
from bench.store import Data
from bench.worker import JobError
from data_tools import ClickProblem, CorrelatedProblem, DenseProblem, SparseProblem

EPOCHS = 5
SKLEARN, SNAP, VW = "scikit-learn", "Snap ML", "VW"
SPARSE = Data(SparseProblem, 1_000_000)
SPARSE_BITS = 20
# The fewest with which Newton's method comes within 0.1% excess loss on the correlated rows.
NEWTON_STEPS = 4


def dense(rows: int, features: int, chunk_rows: int | None = None) -> Data:
    return Data(DenseProblem, rows, (("features", features),), chunk_rows)


def dense_contestants(epochs: int) -> tuple[Contestant, ...]:
    return (
        Contestant(OURS, partial(ours.TrainInMemory, epochs=epochs), "npy"),
        Contestant(SKLEARN, partial(scikit_learn.Fit, epochs=epochs), "npy", "peer"),
        Contestant(SNAP, partial(snap.Fit, epochs=epochs), "npy", "peer", optional=True),
    )


def sparse_contestants(epochs: int) -> tuple[Contestant, ...]:
    cached = partial(vw.Train, epochs=epochs, bits=SPARSE_BITS, cached=True)
    return (
        Contestant(OURS, partial(ours.TrainInMemory, epochs=epochs), "npz"),
        Contestant(SKLEARN, partial(scikit_learn.Fit, epochs=epochs), "npz", "peer"),
        Contestant(VW, cached, "vw", "peer", optional=True),
    )


def _scan(format: str) -> Contestant:
    return Contestant("memory scan", partial(limits.Scan, epochs=EPOCHS), format, "limit", optional=True)


def _dense_in_memory(rows: int, features: int) -> Race:
    title = f"Dense in memory, {features:,} columns, {EPOCHS} epochs"
    return Race(f"dense-{features}", title, dense(rows, features), (*dense_contestants(EPOCHS), _scan("npy")))


_DECODE = Contestant("decoding alone", limits.Decode, "parquet", "limit")
# Row groups as DuckDB writes them, and batches as `pyarrow.feather` does.
_FILES = {
    "parquet": ("Parquet", dense(8_000_000, 28, 122_880), _DECODE),
    "arrow": (
        "uncompressed Arrow",
        dense(8_000_000, 28, 65_536),
        Contestant("warm read", limits.WarmRead, "arrow", "limit"),
    ),
    "npy": ("`.npy`", dense(8_000_000, 28), Contestant("warm read", limits.WarmRead, "npy", "limit")),
}


def _on_files(prefix: str, work: str, job: type[ours.Train], limited: bool = False) -> list[Race]:
    return [
        Race(
            prefix + format,
            f"{work} {title}, 28 columns",
            data,
            (Contestant(OURS, job, format), *[limit] * limited),
        )
        for format, (title, data, limit) in _FILES.items()
    ]


def _same_metrics(scores: dict[str, Score]) -> str:
    auc, ap = (
        abs(scores[OURS].facts[k] - scores[SKLEARN].facts[k]) for k in ("roc_auc", "average_precision")
    )
    text = f"AUC differs from {SKLEARN}'s by {auc:.1e}, and AP by {ap:.1e}"
    if not (auc <= 1e-7 and ap <= 1e-5):
        raise JobError(text)
    return text


def _same_models(scores: dict[str, Score]) -> str:
    tuned, separate = scores["tune"].facts, scores["8 runs"].facts
    same = tuned["best_model"] == separate["best_model"]
    gap = float(np.abs(np.subtract(tuned["validation_log_losses"], separate["validation_log_losses"])).max())
    text = (
        f"the best models {'have the same bits' if same else 'differ'}; validation losses differ by {gap:.1e}"
    )
    if not (same and gap <= 1e-9):
        raise JobError(text)
    return text


_ONE_EPOCH = partial(ours.Train, epochs=1)
_GRID = {"learning_rate": [0.01, 0.03, 0.1, 0.3], "alpha": [1e-6, 1e-3]}

MAIN_RACES = (
    Race(
        "correlated",
        "Default settings in memory, 50 columns of condition number 10^4",
        Data(CorrelatedProblem, 4_000_000),
        (
            Contestant(OURS, ours.TrainInMemory, "npy"),
            Contestant("newton-cholesky", exact.NewtonCholesky, "npy", "peer"),
            Contestant(
                f"newton-cholesky, {NEWTON_STEPS} steps",
                partial(exact.NewtonCholesky, steps=NEWTON_STEPS),
                "npy",
                "peer",
            ),
            Contestant("glum", exact.Glum, "npy", "peer"),
        ),
    ),
    *_on_files("", "Default settings on", ours.Train, limited=True),
    *_on_files("evaluate-", "`evaluate` on", ours.Evaluate),
    Race(
        "clicks",
        "Click-log Parquet, 13 numeric and 26 string columns, 1 epoch",
        Data(ClickProblem, 4_000_000),
        (
            Contestant(OURS, _ONE_EPOCH, "parquet"),
            Contestant("VW, from text", partial(vw.Train, bits=SPARSE_BITS), "vw", "peer"),
            _DECODE,
        ),
    ),
    Race(
        "sparse",
        f"Sparse in memory, 39 non-zeros of 2^20, {EPOCHS} epochs",
        SPARSE,
        (*sparse_contestants(EPOCHS), _scan("npz")),
    ),
    _dense_in_memory(4_000_000, 28),
    _dense_in_memory(2_000_000, 128),
    _dense_in_memory(250_000, 1024),
    Race(
        "metrics",
        "AUC and AP of float32 scores, in ten updates",
        dense(10_000_000, 1),
        (Contestant(OURS, ours.Metrics, "npy"), Contestant(SKLEARN, scikit_learn.Metrics, "npy", "peer")),
        check=_same_metrics,
    ),
    Race(
        "cold",
        "Cold `.npy`, 128 columns, 1 shuffled epoch in 400 MB",
        dense(8_000_000, 128),
        (
            Contestant(OURS, partial(ours.TrainCold, epochs=1, memory="400MB"), "npy"),
            Contestant("cold read", limits.ColdRead, "npy", "limit"),
        ),
        shows="cpu",
        warm_divisor=10,
    ),
    Race(
        "gil",
        "Epochs on Parquet, 28 columns, under `py-spy --gil`",
        _FILES["parquet"][1],
        (Contestant(OURS, partial(ours.TrainWatched, epochs=1), "parquet"),),
        shows="gil",
    ),
)

OTHER_RACES = (
    *_on_files("margins-", "`decision_function` on", ours.Margins),
    Race(
        "clicks-defaults",
        "The click log with raw columns and every library's defaults",
        Data(ClickProblem, 1_000_000),
        (
            Contestant(OURS, ours.Train, "parquet"),
            Contestant(SKLEARN, scikit_learn.HashAndFit, "parquet", "peer"),
            Contestant(VW, vw.Train, "vw", "peer"),
        ),
        shows="loss",
    ),
    Race(
        "clicks-curves",
        "The click log at default settings, with and without curves",
        Data(ClickProblem, 1_000_000),
        (
            Contestant("without", ours.Train, "parquet"),
            Contestant('curves="auto"', partial(ours.Train, curves="auto"), "parquet"),
        ),
    ),
    Race(
        "libsvm",
        f"libsvm text, 39 non-zeros of 2^20, 1 epoch, {SKLEARN} timed on loading alone",
        Data(SparseProblem, 500_000, (("binary", False),)),
        (
            Contestant(OURS, _ONE_EPOCH, "libsvm"),
            Contestant(SKLEARN, scikit_learn.LoadLibsvm, "libsvm", "peer"),
        ),
    ),
    Race(
        "threads",
        f"Dense in memory, 28 columns, {EPOCHS} epochs",
        dense(4_000_000, 28),
        (
            Contestant("2 threads", partial(ours.TrainInMemory, epochs=EPOCHS, threads=2), "npy"),
            Contestant("1 thread", partial(ours.TrainInMemory, epochs=EPOCHS, threads=1), "npy"),
        ),
    ),
    Race(
        "tune",
        "8 settings on dense Parquet, 28 columns, 1 epoch",
        dense(4_000_000, 28),
        (
            Contestant("tune", partial(ours.Tune, grid=_GRID, epochs=1), "parquet"),
            Contestant("8 runs", partial(ours.TrainEach, grid=_GRID, epochs=1), "parquet"),
        ),
        check=_same_models,
    ),
    Race(
        "scaling",
        "Dense Parquet, 28 columns, 1 epoch in 64 MB",
        dense(10_000_000, 28),
        (
            Contestant("a tenth", partial(_ONE_EPOCH, memory="64MB"), "parquet", divisor=10),
            Contestant("all rows", partial(_ONE_EPOCH, memory="64MB"), "parquet"),
        ),
    ),
)
