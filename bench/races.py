"""The benchmark's rows: the work, who does it, and the targets. Those against the baseline mean version 0.2."""

from dataclasses import replace
from functools import partial

import numpy as np

from bench.jobs import exact, fast_text, limits, ours, scikit_learn, snap, vw
from bench.race import BASELINE, OURS, Contestant, Race, Score
from bench.store import Data
from bench.targets import (
    NO_SLOWER,
    excess_within,
    faster_than,
    lock_within,
    loss_ratio_within,
    loss_within,
    peak_within,
    time_within,
)
from bench.worker import JobError
from data_tools import (
    ClickProblem,
    CorrelatedProblem,
    DenseProblem,
    EmbeddingProblem,
    IdProblem,
    NestedProblem,
    SparseProblem,
    TextProblem,
)

EPOCHS = 5
SKLEARN, SNAP, VW, FASTTEXT = "scikit-learn", "Snap ML", "VW", "fastText"
SPARSE = Data(SparseProblem, 1_000_000)
SPARSE_BITS = 20
# The fewest with which Newton's method comes within 0.1% excess loss on the correlated rows.
NEWTON_STEPS = 4
# A slow row is warmed on this share of its rows.
_BRIEFLY = 50
_ONE_EPOCH = partial(ours.Train, epochs=1)
_DECODE = Contestant("decoding alone", limits.Decode, "parquet", "limit")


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


def _on_files(prefix: str, work: str, job: type[ours.Train]) -> list[Race]:
    trains = job is ours.Train
    return [
        Race(
            prefix + format,
            f"{work} {title}, 28 columns",
            data,
            (Contestant(OURS, job, format), *[limit] * trains),
            (NO_SLOWER,) if trains and format == "parquet" else (),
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


_NEWTON = partial(exact.LogisticRegression, solver="newton-cholesky")
_GRID = {"learning_rate": [0.01, 0.03, 0.1, 0.3], "alpha": [1e-6, 1e-3]}
_NUMBER_RACES = (
    Race(
        "correlated",
        "In memory, 50 columns of condition number 10^4",
        Data(CorrelatedProblem, 4_000_000),
        (
            Contestant(OURS, ours.TrainInMemory, "npy"),
            Contestant("newton-cholesky", _NEWTON, "npy", "peer"),
            Contestant(
                f"newton-cholesky, {NEWTON_STEPS} steps", partial(_NEWTON, steps=NEWTON_STEPS), "npy", "peer"
            ),
            Contestant("glum", exact.Glum, "npy", "peer"),
        ),
    ),
    *_on_files("", "Dense", ours.Train),
    *_on_files("evaluate-", "`evaluate` on", ours.Evaluate),
    *_on_files("margins-", "`decision_function` on", ours.Margins),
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
        "Dense Parquet, 28 columns, under `py-spy --gil`",
        _FILES["parquet"][1],
        (Contestant(OURS, ours.TrainWatched, "parquet"),),
        shows="gil",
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
            Contestant("2 threads", partial(ours.TrainInMemory, epochs=EPOCHS), "npy"),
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
)


def _awkward(name: str, title: str, data: Data) -> Race:
    """A Parquet file whose dictionaries are of no help."""
    contestant = Contestant(OURS, partial(ours.Train, memory="256MB"), "parquet")
    return Race(
        name,
        f"{title}, in 256 MB",
        data,
        (contestant,),
        (NO_SLOWER, peak_within("256MB")),
        warm_divisor=_BRIEFLY,
    )


_CLICKS = Data(ClickProblem, 4_000_000)
_VW_TEXT = Contestant(VW, partial(vw.Train, bits=SPARSE_BITS), "vw", "peer")
_CLICK_RACES = (
    Race(
        "clicks",
        "Click-log Parquet, 13 numeric and 26 string columns",
        _CLICKS,
        (
            Contestant(OURS, ours.Train, "parquet"),
            _VW_TEXT,
            Contestant(SKLEARN, scikit_learn.HashAndFit, "parquet", "peer", optional=True),
            _DECODE,
        ),
        (faster_than(BASELINE, 5), loss_within(BASELINE, 0.0002), faster_than(VW, 4), loss_within(VW, 0)),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "clicks-epoch",
        "The click log, `epochs=1`",
        _CLICKS,
        (Contestant(OURS, _ONE_EPOCH, "parquet"),),
        (faster_than(BASELINE, 1.6),),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "clicks-evaluate",
        "`evaluate` on the click log",
        _CLICKS,
        (Contestant(OURS, partial(ours.Evaluate, learns_all=True), "parquet"), _DECODE),
        (faster_than(BASELINE, 1.2),),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "clicks-curves",
        'The click log, `curves="auto"`',
        _CLICKS,
        (Contestant(OURS, partial(ours.Train, curves="auto"), "parquet"),),
        (faster_than(BASELINE, 4),),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "clicks-gil",
        "The click log, under `py-spy --gil`",
        _CLICKS,
        (Contestant(OURS, ours.TrainWatched, "parquet"),),
        (lock_within(12),),
        shows="gil",
        warm_divisor=_BRIEFLY,
        baseline=False,
    ),
    Race(
        "clicks-40m",
        "The click log, and a tenth of it",
        replace(_CLICKS, rows=40_000_000),
        (
            Contestant("a tenth", ours.Train, "parquet", divisor=10),
            Contestant("all rows", ours.Train, "parquet"),
        ),
        (time_within("a tenth", 11, "all rows"), peak_within("1GB", "all rows")),
        warm_divisor=10,
        baseline=False,
    ),
    Race(
        "nested",
        "Nested ids sorted by time, 320 MB as 32-bit codes, in 32 MB",
        Data(NestedProblem, 16_000_000),
        (
            Contestant(OURS, partial(ours.Train, memory="32MB"), "parquet"),
            replace(_VW_TEXT, optional=True),
            _DECODE,
        ),
        (peak_within("32MB"),),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "wide-ids",
        "350,000 ids with strong effects, where one epoch is not enough",
        Data(IdProblem, 1_000_000, (("columns", ((300_000, 1.5), (50_000, 1.0), (30, 0.7))),)),
        (Contestant(OURS, ours.Train, "parquet"),),
        (excess_within(BASELINE, 1),),
        warm_divisor=_BRIEFLY,
    ),
    _awkward(
        "unique-ids", "A column whose values never repeat", Data(IdProblem, 1_000_000, (("unique", True),))
    ),
    _awkward(
        "lost-dictionary",
        "A dictionary that Parquet abandons in mid-column",
        Data(IdProblem, 2_000_000, (("columns", ((4_000_000, 0.5), (5000, 1.5), (30, 0.7))),), 1_000_000),
    ),
    _awkward("one-group", "The click log as one row group", Data(ClickProblem, 1_000_000, (), 1_000_000)),
    _awkward("tiny-groups", "The click log in row groups of 100", Data(ClickProblem, 200_000, (), 100)),
)

_BEST_ALPHA = "the best alpha"
_CORPUS = Data(TextProblem, 150_000, test_rows=20_000)
_TEXT_RACES = (
    Race(
        "text",
        "Documents of 200 words in Parquet",
        _CORPUS,
        (
            Contestant(OURS, ours.TrainOnText, "parquet"),
            Contestant("from JSON Lines", ours.TrainOnText, "jsonl"),
            Contestant(FASTTEXT, fast_text.Train, "fasttext", "peer"),
        ),
        (faster_than(BASELINE, 2.5), faster_than(FASTTEXT, 8), loss_within(FASTTEXT, 0)),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "text-short",
        "Texts of 15 words, which get pairs and runs of characters",
        Data(TextProblem, 500_000, (("words", 15),), test_rows=50_000),
        (
            Contestant(OURS, ours.TrainOnText, "parquet"),
            Contestant(FASTTEXT, fast_text.Train, "fasttext", "peer"),
        ),
        (faster_than(FASTTEXT, 1), loss_within(FASTTEXT, 0)),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "text-alpha",
        "The documents, beside a search for `alpha` on the test rows",
        _CORPUS,
        (
            Contestant(OURS, ours.TrainOnText, "parquet"),
            Contestant(
                _BEST_ALPHA,
                partial(ours.SearchAlpha, train=ours.TrainOnText, powers=range(-7, -2)),
                "parquet",
            ),
        ),
        (loss_ratio_within(_BEST_ALPHA, 1.03),),
        shows="loss",
        warm_divisor=_BRIEFLY,
        baseline=False,
    ),
    Race(
        "text-words",
        "The documents, one epoch of words alone",
        _CORPUS,
        (Contestant(OURS, partial(ours.TrainOnText, epochs=1, word_ngrams=1, char_ngrams=()), "parquet"),),
        (faster_than(BASELINE, 3),),
        warm_divisor=_BRIEFLY,
        baseline=partial(ours.TrainOnText, epochs=1),
    ),
    Race(
        "text-score",
        "`decision_function` on the documents",
        _CORPUS,
        (
            Contestant(OURS, partial(ours.MarginsOfText, learns_all=True), "parquet"),
            Contestant(FASTTEXT, fast_text.Test, "fasttext", "peer"),
        ),
        (faster_than(BASELINE, 2),),
        warm_divisor=_BRIEFLY,
    ),
)

_SOFTMAX = partial(ours.TrainInMemory, multiclass="softmax")
_EMBEDDINGS = Data(EmbeddingProblem, 200_000, (("classes", 100),), test_rows=20_000)
_EMBEDDINGS_ALPHA = 3e-4  # about the best, which the exact solvers are given
_500_CLASSES = Data(EmbeddingProblem, 100_000, (("classes", 500),), test_rows=10_000)
_TWO_PRODUCTS, _ONE_PRODUCT = "two float32 products", "the float64 product"
_SOLVE = partial(exact.LogisticRegression, alpha=_EMBEDDINGS_ALPHA)


def _against_the_product(call: str, job: type[ours.Evaluate], times: float) -> Race:
    return Race(
        f"classes-{call}",
        f"`{call}` on one thread, 512 columns and 500 classes",
        _500_CLASSES,
        (
            Contestant(OURS, partial(job, multiclass="softmax", threads=1), "npy"),
            Contestant(_ONE_PRODUCT, partial(limits.Products, learns=False), "npy", "limit"),
        ),
        (time_within(_ONE_PRODUCT, times),),
        baseline=False,
    )


_CLASS_RACES = (
    Race(
        "classes",
        "Softmax in memory, 512 columns and 100 classes",
        _EMBEDDINGS,
        (
            Contestant(OURS, _SOFTMAX, "npy"),
            Contestant("1 thread", partial(_SOFTMAX, threads=1), "npy"),
            Contestant("lbfgs", partial(_SOLVE, solver="lbfgs"), "npy", "peer"),
            Contestant("newton-cg", partial(_SOLVE, solver="newton-cg"), "npy", "peer", optional=True),
        ),
        (faster_than(BASELINE, 10), faster_than("1 thread", 1.6), excess_within("lbfgs", 1)),
        warm_divisor=_BRIEFLY,
    ),
    Race(
        "classes-alpha",
        "The 100 classes, beside a search for `alpha` on the test rows",
        _EMBEDDINGS,
        (
            Contestant(OURS, _SOFTMAX, "npy"),
            Contestant(_BEST_ALPHA, partial(ours.SearchAlpha, train=_SOFTMAX, powers=range(-4, -2)), "npy"),
        ),
        (excess_within(_BEST_ALPHA, 1), loss_ratio_within(_BEST_ALPHA, 1.03)),
        shows="loss",
        warm_divisor=_BRIEFLY,
        baseline=False,
    ),
    Race(
        "classes-epoch",
        "An epoch on one thread, 512 columns and 500 classes",
        _500_CLASSES,
        (
            Contestant(OURS, partial(ours.SecondEpoch, multiclass="softmax", threads=1), "npy"),
            Contestant("the whole call", partial(_SOFTMAX, epochs=1, threads=1), "npy"),
            Contestant(_TWO_PRODUCTS, partial(limits.Products, learns=True), "npy", "limit"),
        ),
        (time_within(_TWO_PRODUCTS, 3), time_within(_TWO_PRODUCTS, 3, "the whole call")),
        warm_divisor=_BRIEFLY,
        baseline=False,
    ),
    _against_the_product("predict", ours.PredictInMemory, 2),
    _against_the_product("evaluate", ours.EvaluateInMemory, 3),
)

RACES = {race.name: race for race in (*_CLICK_RACES, *_TEXT_RACES, *_CLASS_RACES, *_NUMBER_RACES)}
# Each of these is the call that a user makes, with no setting that affects its speed but `memory`.
HEADLINES = (
    "clicks",
    "nested",
    "text",
    "classes",
    "correlated",
    "parquet",
    "arrow",
    "npy",
    "evaluate-parquet",
    "metrics",
)
