"""The description of a model: its settings, how crowded its hashed slots are, and its strongest weights."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow.compute as pc

from fastsgd.io.columns import strings_of, values_of
from fastsgd.model.describe import describe
from fastsgd.model.effects import effects
from fastsgd.model.fitted import Fitted, read
from fastsgd.model.threshold import threshold_probability
from fastsgd.model.weights import crowding, weights_table
from fastsgd.render.model_charts import Effect
from fastsgd.render.summary import Summary, Table, shortened


def _strongest(fitted: Fitted, count: int) -> list[dict[str, Any]]:
    table = weights_table(fitted)
    if fitted.features.effects:  # They have a table of their own.
        table = table.filter(pc.invert(pc.is_in(table["kind"], strings_of(["curve", "calendar"]))))
    strength = np.concatenate([values_of(chunk) for chunk in table["strength"].chunks])
    best = np.argpartition(-strength, count)[:count] if count < len(strength) else np.arange(len(strength))
    best = best[np.lexsort((best, -strength[best]))]
    return [table.slice(at, 1).to_pylist()[0] for at in best[strength[best] > 0].tolist()]


def _effects_table(fitted: Fitted, found: list[Effect], count: int) -> Table:
    """With more than two classes, an effect is shown for the class that it moves most."""
    by_class, rows = fitted.classes.positive is None, []
    for effect in sorted(found, key=lambda effect: -effect.strengths.mean())[:count]:
        output = int(np.ptp(effect.values, axis=1).argmax())
        rows.append(
            (
                shortened(effect.name, 32),
                *[shortened(fitted.classes.names[output], 16)] * by_class,
                effect.labels[0],
                effect.sparkline(output),
                effect.labels[-1],
                f"{np.ptp(effect.values[output]):.3f}",
            )
        )
    header = ("", *["Class"] * by_class, "From", "Shape", "To", "Range")
    return Table("Curves and calendar effects (range is of the margin)", rows, header)


def inspect_model(path: str, top: int) -> tuple[dict[str, Any], Summary]:
    """As plain values, and as tables for people."""
    fitted = read(path)
    crowd, strongest, features = crowding(fitted), _strongest(fitted, top), fitted.features
    shapes = effects(fitted)
    found = {
        "source": path,
        "rows": fitted.training["rows"],
        "classes": fitted.classes.names,
        "threshold": fitted.threshold,
        "threshold_unit": "margin",
        "threshold_probability": threshold_probability(fitted),
        "label": features.label,
        "weight": features.weight,
        "numeric": [name for name, _ in features.numeric],
        "categorical": features.categorical,
        "text": features.text,
        "cross": features.cross,
        "effects": [
            {
                "name": effect.name,
                "column": effect.column,
                "at": list(effect.knots or effect.labels),
                "margins": (effect.values if fitted.classes.positive is None else effect.values[0]).tolist(),
            }
            for effect in shapes
        ],
        "hint": fitted.training.get("hint"),
        "settings": fitted.settings,
        "history": fitted.history,
        "convergence": fitted.training.get("convergence"),
        "useless": fitted.training.get("useless", []),
        "crowding": crowd and crowd._asdict(),
        "strongest": strongest,
        "warnings": [],
    }
    summary = describe(fitted)
    settings = [
        (name, f"{value:g}" if isinstance(value, float) else str(value))
        for name, value in fitted.settings.items()
        if value not in (None, [], ()) and name != "penalty_factors"
    ]
    tables = [*summary.tables, Table("Settings", settings)]
    if factors := fitted.settings.get("penalty_factors"):
        ranked = [(shortened(name, 48), f"{factors[name]:g}") for name in sorted(factors, key=factors.get)]
        tables.append(Table("Penalty factors (the larger, the smaller a column's weights)", ranked))
    if crowd is not None:
        rows = [
            ("Slots in use", f"{crowd.used:,} of {crowd.slots:,}"),
            (
                "Distinct features",
                f"{'at least' if crowd.used == crowd.slots else 'about'} {crowd.features:,}",
            ),
            ("Sharing a slot", f"{crowd.colliding:.1%} of them"),
        ]
        tables.append(Table("Hash crowding", rows))
    if shapes and top:
        tables.append(_effects_table(fitted, shapes, top))
    if strongest:
        by_class = ["class"] * ("class" in strongest[0])
        weights = [
            (
                shortened(row["name"], 48),
                *(shortened(row[key], 16) for key in by_class),
                f"{row['weight']:+.4g}",
                f"{row['strength']:.3f}",
            )
            for row in strongest
        ]
        header = ("", *map(str.title, by_class), "Weight", "Strength")
        tables.append(Table("Strongest weights (strength is on the scaled feature)", weights, header))
    return found, dataclasses.replace(summary, tables=tables)
