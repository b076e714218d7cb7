"""The benchmark's rows: the work, who does it, and the ratios to reach."""

from functools import partial

import numpy as np

from bench.jobs import limits, ours, scikit_learn, snap, vw
from bench.race import OURS, Contestant, Race, Score, Target, Verdict
from bench.store import Data
from data_tools import ClickProblem, DenseProblem, SparseProblem

EPOCHS = 5
SKLEARN, SNAP, VW = "scikit-learn", "Snap ML", "VW"
SCAN, DECODE, READ = "memory scan", "decode only", "cold read"
SPARSE = Data(SparseProblem, 1_000_000)
CLICKS = Data(ClickProblem, 1_000_000)
SPARSE_BITS = 20


def dense(rows: int, features: int) -> Data:
    return Data(DenseProblem, rows, (("features", features),))


def dense_contestants(epochs: int) -> tuple[Contestant, ...]:
    return (
        Contestant(OURS, partial(ours.TrainInMemory, epochs=epochs), "npy"),
        Contestant(SKLEARN, partial(scikit_learn.Fit, epochs=epochs), "npy", peer=True),
        Contestant(SNAP, partial(snap.Fit, epochs=epochs), "npy", peer=True),
    )


def sparse_contestants(epochs: int) -> tuple[Contestant, ...]:
    return (
        Contestant(OURS, partial(ours.TrainInMemory, epochs=epochs), "npz"),
        Contestant(SKLEARN, partial(scikit_learn.Fit, epochs=epochs), "npz", peer=True),
        Contestant(VW, partial(vw.Train, epochs=epochs, bits=SPARSE_BITS, cached=True), "vw", peer=True),
    )


def _dense_in_memory(rows: int, features: int, *targets: Target) -> Race:
    return Race(
        f"dense-{features}",
        f"Dense in memory, {features:,} columns, {EPOCHS} epochs",
        dense(rows, features),
        (*dense_contestants(EPOCHS), Contestant(SCAN, partial(limits.Scan, epochs=EPOCHS), "npy")),
        (*targets, Target(OURS, SCAN)),
    )


def _same_metrics(scores: dict[str, Score]) -> Verdict:
    auc, ap = (
        abs(scores[OURS].facts[k] - scores[SKLEARN].facts[k]) for k in ("roc_auc", "average_precision")
    )
    text = f"error against {SKLEARN}: AUC {auc:.1e}, AP {ap:.1e} (must be at most 1e-7 and 1e-5)"
    return Verdict(text, bool(auc <= 1e-7 and ap <= 1e-5))


def _same_models(scores: dict[str, Score]) -> Verdict:
    tuned, separate = (score.facts for score in scores.values())
    same = tuned["best_model"] == separate["best_model"]
    gap = float(np.abs(np.subtract(tuned["validation_log_losses"], separate["validation_log_losses"])).max())
    text = f"the best models {'have the same bits' if same else 'differ'}"
    return Verdict(
        f"{text}; validation losses differ by {gap:.1e} (must be at most 1e-9)", same and gap <= 1e-9
    )


_NARROW = Target(SKLEARN, OURS, must=15, aim=25), Target(SNAP, OURS, must=2)
_ONE_EPOCH = partial(ours.Train, epochs=1)
_GRID = {"learning_rate": [0.01, 0.03, 0.1, 0.3], "alpha": [1e-6, 1e-3]}

RACES = (
    _dense_in_memory(4_000_000, 28, *_NARROW),
    _dense_in_memory(2_000_000, 128, *_NARROW),
    _dense_in_memory(250_000, 1024, Target(SKLEARN, OURS, must=10, aim=15), Target(SNAP, OURS)),
    Race(
        "sparse",
        f"Sparse in memory, 39 non-zeros of 2^20, {EPOCHS} epochs, VW from its cache",
        SPARSE,
        (*sparse_contestants(EPOCHS), Contestant(SCAN, partial(limits.Scan, epochs=EPOCHS), "npz")),
        (Target(SKLEARN, OURS, must=3, aim=8), Target(VW, OURS, must=10, aim=30), Target(OURS, SCAN)),
    ),
    Race(
        "parquet",
        "Dense Parquet, 28 columns, 1 epoch",
        dense(8_000_000, 28),
        (Contestant(OURS, _ONE_EPOCH, "parquet"), Contestant(DECODE, limits.Decode, "parquet")),
        (Target(OURS, DECODE, must=2, aim=1.2, at_most=True),),
    ),
    Race(
        "clicks",
        "Click-log Parquet, 13 numeric and 26 string columns, 1 epoch, VW from text",
        CLICKS,
        (
            Contestant(OURS, _ONE_EPOCH, "parquet"),
            Contestant(SKLEARN, partial(scikit_learn.HashAndFit, scale=True), "parquet", peer=True),
            Contestant(VW, partial(vw.Train, bits=SPARSE_BITS), "vw", peer=True),
            Contestant(DECODE, limits.Decode, "parquet"),
        ),
        (Target(SKLEARN, OURS, must=20, aim=40), Target(VW, OURS, must=4, aim=8), Target(OURS, DECODE)),
    ),
    Race(
        "clicks-defaults",
        "The click log with raw columns and every library's defaults",
        CLICKS,
        (
            Contestant(OURS, ours.Train, "parquet"),
            Contestant(SKLEARN, partial(scikit_learn.HashAndFit, scale=False), "parquet", peer=True),
            Contestant(VW, vw.Train, "vw", peer=True),
        ),
        loss_slack=0,
        timed=False,
    ),
    Race(
        "libsvm",
        f"libsvm text, 39 non-zeros of 2^20, 1 epoch, {SKLEARN} timed on loading alone",
        Data(SparseProblem, 500_000, (("binary", False),)),
        (
            Contestant(OURS, _ONE_EPOCH, "libsvm"),
            Contestant(SKLEARN, scikit_learn.LoadLibsvm, "libsvm", peer=True),
        ),
        (Target(SKLEARN, OURS, must=15, aim=40),),
    ),
    Race(
        "cold",
        "Cold .npy, 128 columns, 1 shuffled epoch in 400 MB",
        dense(8_000_000, 128),
        (
            Contestant(OURS, partial(ours.TrainCold, epochs=1, memory="400MB"), "npy"),
            Contestant(READ, limits.ColdRead, "npy"),
        ),
        (Target(OURS, READ, must=1.3, aim=1.1, at_most=True),),
    ),
    Race(
        "metrics",
        "ROC AUC and average precision of float32 scores",
        dense(10_000_000, 1),
        (Contestant(OURS, ours.Metrics, "npy"), Contestant(SKLEARN, scikit_learn.Metrics, "npy", peer=True)),
        (Target(SKLEARN, OURS, must=30, aim=100),),
        check=_same_metrics,
    ),
    Race(
        "threads",
        f"2 threads against 1, dense in memory, 28 columns, {EPOCHS} epochs",
        dense(4_000_000, 28),
        (
            Contestant("2 threads", partial(ours.TrainInMemory, epochs=EPOCHS, threads=2), "npy"),
            Contestant("1 thread", partial(ours.TrainInMemory, epochs=EPOCHS, threads=1), "npy"),
        ),
        (Target("1 thread", "2 threads", must=1.6, aim=1.9),),
    ),
    Race(
        "tune",
        "8 settings on dense Parquet, 28 columns, 1 epoch",
        dense(4_000_000, 28),
        (
            Contestant("tune", partial(ours.Tune, grid=_GRID, epochs=1), "parquet"),
            Contestant("8 runs", partial(ours.TrainEach, grid=_GRID, epochs=1), "parquet"),
        ),
        (Target("8 runs", "tune", must=2),),
        check=_same_models,
    ),
    Race(
        "scaling",
        "Ten times the rows: dense Parquet, 28 columns, 1 epoch in 64 MB",
        dense(10_000_000, 28),
        (
            Contestant("all rows", partial(_ONE_EPOCH, memory="64MB"), "parquet"),
            Contestant("a tenth", partial(_ONE_EPOCH, memory="64MB"), "parquet", divisor=10),
        ),
        # Linear time and flat memory, each with a tenth to spare for noise.
        (
            Target("all rows", "a tenth", must=11, at_most=True),
            Target("all rows", "a tenth", must=1.1, at_most=True, measure="peak_bytes"),
        ),
    ),
)
