"""Made the pickles in this folder. Run it as a script, with the release to store on `PYTHONPATH`.

The files stand for those that users have saved, so this never replaces one. Each maps a name to an object's
own pickle, and to what `observe` saw of the object in the release that made it.
"""

import datetime
import gzip
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

import fastsgd
from fastsgd import BinaryMetrics, Dataset, SGDClassifier, train, tune

ROWS, PROBES = 240, 12


def make_table():
    """The same rows on every machine, whatever NumPy's generators come to do."""
    rng = np.random.RandomState(0)
    a, b, noise = rng.standard_normal((3, ROWS)).round(2)
    device, note = (
        rng.choice(["phone", "desk", "日本"], ROWS),
        rng.choice(["Free free prize", "see you", ""], ROWS),
    )
    score = a - b + noise + (device == "desk") + (note == "see you")
    start = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
    times = [start + datetime.timedelta(hours=int(hour)) for hour in rng.randint(0, 9000, ROWS)]
    return pa.table(
        {
            "a": pa.array(a, mask=rng.rand(ROWS) < 0.2),
            "b": b,
            "list": pa.FixedSizeListArray.from_arrays(rng.standard_normal(2 * ROWS).round(1), 2),
            "at": pa.array(times, pa.timestamp("s", "Europe/Berlin")),
            "device": device,
            "note": note,
            "y": np.where(score > 0.5, "yes", "no"),
            "level": np.array(["low", "middle", "high"])[np.digitize(score, [0, 1.5])],
        }
    )


TABLE = make_table()
X = np.column_stack([TABLE["a"].fill_null(0), TABLE["b"]])
Y = TABLE["y"].to_numpy() == "yes"
FRAME = pd.DataFrame({"device": TABLE["device"].to_numpy(), "b": X[:, 1]})
SCORES = (X[:, 0] - X[:, 1]).round(1)
GROUPS = TABLE["device"].to_pylist()


def choose_rows(name):
    if "sparse" in name:
        return sparse.csr_array(X)
    if "frame" in name:
        return FRAME
    return X if "estimator" in name or "matrix" in name else TABLE


def train_models(is_first_release):
    def select(label, *columns, **roles):
        return Dataset(TABLE.select([*columns, label]), label=label, **roles)

    hashed = select("y", "a", "b", "list", "device", "note", text="note")
    yield "hashed", train(hashed, cross=[("device", "note")], hash_bits=6).with_threshold(0.25)
    yield "one-vs-rest", train(select("level", "a", "b"), multiclass="ovr")
    yield "pooled", train(select("level", "a", "b", positive="middle"), loss="hinge")
    yield "matrix", train(Dataset(X, Y), epochs=2)
    yield "sparse", train(Dataset(sparse.csr_array(X), Y))
    if not is_first_release:
        yield "curves", train(hashed, curves=["a"], cross=[("b", "device")], hash_bits=6)
        times = select("level", "a", "at", "device")
        yield "softmax", train(times, multiclass="softmax", calendar=["at"], hash_bits=5)
        yield "whitened", train(select("y", "a", "b"), optimizer="whitened", penalty_factors={"a": 2})


def make_objects(is_first_release):
    models = dict(train_models(is_first_release))
    for name, model in models.items():
        yield f"{name} model", model
        if not is_first_release:
            yield f"{name} scorer", fastsgd.Scorer(model)
    yield "estimator", SGDClassifier(alpha=0.01).fit(X, Y)
    yield "sparse estimator", SGDClassifier().fit(sparse.csr_array(X), TABLE["level"].to_numpy())
    yield "unfitted estimator", SGDClassifier(alpha=0.01)
    yield "early estimator", SGDClassifier().partial_fit(X[:40], Y[:40], [False, True])
    yield "partial estimator", SGDClassifier().partial_fit(X[:150], Y[:150], [False, True])
    if not is_first_release:
        yield "frame estimator", SGDClassifier().fit(FRAME, Y)

    for name, options, groups in (
        ("plain", {}, None),
        ("binned", {"max_bins": 16}, None),
        ("exact", {"exact": True}, None),
        ("grouped", {}, GROUPS),
    ):
        if groups and is_first_release:
            continue
        metrics = BinaryMetrics("logit", **options)
        metrics.update(Y, SCORES, **({"groups": groups} if groups else {}))
        yield f"{name} accumulator", metrics
    report = models["hashed"].evaluate(TABLE, group_by="device")
    yield "grouped report", report
    yield "boundary report", models["matrix"].evaluate(Dataset(X, Y))
    yield "multiclass report", models["one-vs-rest"].evaluate(TABLE)
    yield "working point", report.working_point(best="f1")
    yield (
        "tuning",
        tune(Dataset(TABLE.select(["a", "b", "y"]), label="y"), {"alpha": [0.01, 1]}, validation=0.3),
    )
    yield "error", fastsgd.DataError("A row is bad.")
    if not is_first_release:
        yield "curves report", models["curves"].evaluate(TABLE)
        yield "softmax report", models["softmax"].evaluate(TABLE)
        yield "comparison", fastsgd.compare({name: models[name] for name in ("hashed", "curves")}, TABLE)


def observe_report(report):
    if hasattr(report, "per_class"):
        parts = [observe_report(part) for part in report.per_class.values()]
        return [
            report.accuracy,
            getattr(report, "log_loss", np.nan),
            *report.confusion.ravel(),
            *np.concatenate(parts),
        ]
    facts = [report.rows, report.roc_auc, report.pr_auc, report.log_loss, report.confusion.tp]
    groups = [group.roc_auc for group in report.groups.values()]
    return [*facts, *groups, *report.roc_curve(8)[0], report.working_point(min_recall=0.7).threshold]


def observe(name, thing):
    """Numbers that depend on all of an object's state. It is used as its owner would go on to use it."""
    kind, rows = name.split()[-1], choose_rows(name)
    if name == "unfitted estimator":
        return [thing.alpha]
    if kind in ("model", "estimator"):
        return thing.decision_function(rows)[:PROBES].ravel()
    if kind == "scorer":
        plain = [dict(enumerate(row)) for row in X.tolist()] if rows is not TABLE else TABLE.to_pylist()
        margins = [thing.margin(row) for row in plain[:PROBES]]
        return np.ravel([list(margin.values()) if isinstance(margin, dict) else margin for margin in margins])
    if kind == "accumulator":
        thing.update(~Y[:50], SCORES[:50], **({"groups": GROUPS[:50]} if "grouped" in name else {}))
        return observe_report(thing.merge(pickle.loads(pickle.dumps(thing))).result())
    if kind == "report":
        return observe_report(thing)
    if kind == "point":
        return [thing.threshold, thing.recall, thing.confusion.fp]
    if kind == "tuning":
        return [*thing.results["validation_loss"].to_pylist(), *thing.best.decision_function(rows)[:PROBES]]
    if kind == "comparison":
        return [*thing.difference("curves", "roc_auc"), *observe_report(thing.reports["curves"])]
    return [len(str(thing))]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    release = ".".join(fastsgd.__version__.split(".")[:2])
    path, stored = Path(__file__).with_name(f"pickles-{release}.gz"), {}
    if not path.exists():
        for name, thing in make_objects(release == "0.1"):
            stored[name] = pickle.dumps(thing), np.array(observe(name, thing), float).tolist()
        path.write_bytes(gzip.compress(pickle.dumps(stored), mtime=0))
