"""Made the models in this folder: `python -m tests.stored.make_models`.

The files stand for those that users have saved, so this never replaces one.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from fastsgd import Dataset, train

ROWS, KEPT = 2000, 12


def models():
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, ROWS))
    numbers = {"a": pa.array(a.round(3), mask=rng.random(ROWS) < 0.2), "time": 1.7e9 + (b * 1e5).round()}
    score = a - b + noise

    table = pa.table({**numbers, "y": (score > 0).astype(int)})
    yield "v1-numeric", table, train(Dataset(table, label="y")).with_threshold(0.25)

    table = pa.table({**numbers, "y": np.array(["low", "middle", "high"])[np.digitize(score, [-1, 1])]})
    yield "v1-multiclass", table, train(Dataset(table, label="y"), multiclass="ovr")

    country, device = rng.choice(["DE", "日本", "5001", None], ROWS), rng.choice(["phone", "desk"], ROWS)
    note = rng.choice(["Free prize", "see you soon", "Grüße free free", ""], ROWS)
    score += (country == "DE") * (device == "desk") + (note == "Free prize")
    words = {"country": country, "device": device, "note": note}
    table = pa.table({**numbers, **words, "y": np.where(score > 0, "yes", "no")})
    yield (
        "v1-hashed",
        table,
        train(Dataset(table, label="y", text="note"), cross=[("country", "device")], hash_bits=8),
    )

    cross = [("country", "device", "note"), ("a", "device")]
    model = train(Dataset(table, label="y", text="note"), cross=cross, curves=["a"], hash_bits=8)
    yield "v2-curves", table, model

    at = pa.array(np.asarray(numbers["time"], np.int64), pa.timestamp("s", "Europe/Berlin"))
    table = pa.table({"a": numbers["a"], "at": at, "device": device, "y": np.digitize(score, [-1, 1])})
    yield (
        "v2-softmax",
        table,
        train(Dataset(table, label="y"), multiclass="softmax", calendar=["at"], hash_bits=6),
    )

    yield "v3-softmax", table, train(Dataset(table, label="y"), multiclass="softmax", calendar=["at"])

    table = pa.table({**numbers, **words, "y": np.where(score > 0, "yes", "no")})
    yield "v3-text", table, train(Dataset(table, label="y", text="note"), cross=cross, curves=["a"])

    first = train(Dataset(table[:500], label="y", ignore="note")).with_threshold(0.25)
    yield "v3-continued", table, train(Dataset(table, label="y"), init=first, half_life=5000)


if __name__ == "__main__":
    for name, table, model in models():
        path, rows = Path(__file__).with_name(f"model-{name}.fsgd"), table[:KEPT]
        if not path.exists():
            model.save(path)
            expected = {
                "rows": rows.to_pydict(),
                "zones": {
                    each.name: each.type.tz for each in rows.schema if pa.types.is_timestamp(each.type)
                },
                "margins": model.decision_function(rows).tolist(),
                "probabilities": model.predict_proba(rows).tolist(),
                "predictions": model.predict(rows).tolist(),
            }
            path.with_suffix(".json").write_text(
                json.dumps(expected, default=lambda time: int(time.timestamp())) + "\n"
            )
