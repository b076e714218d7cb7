"""A model in a few lines, for people."""

from fastsgd.core.errors import listing, option, quoted
from fastsgd.model.fitted import Fitted
from fastsgd.model.threshold import described_threshold
from fastsgd.model.weights import crowding
from fastsgd.render.summary import Summary, Table, number

_ROUTES = {
    "memory": "held in memory",
    "blocks": "read in blocks",
    "cache": "read in blocks from a temporary cache",
    "direct": "streamed from the source",
}


_REASONS = {
    "epochs": "it made all the passes that it was allowed",
    "patience": "the validation loss no longer fell",
    "tol": "it was near enough to the best model",
    "gain": "more passes would gain next to nothing on new rows",
    "memory": "memory has no room for finishing passes over every weight",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _convergence(gap: float | None, measured_on: str | None, passes: int) -> str:
    made = f"{passes:,} pass{'es' * (passes > 1)}"
    if gap is None:
        return f"not measured; {made}"
    amount = "under 0.01%" if gap < 1e-4 else f"{100 * gap:.2g}%" if gap < 0.995 else "100%"
    where = "a sample" if measured_on == "sample" else measured_on
    return f"lacks {amount} of the best model's gain over a constant, measured on {where}; {made}"


def hinted(hint: dict[str, list[str]]) -> str:
    """`hint` has the columns that each setting would help with."""
    findings = {"curves": "a line does not fit {}", "calendar": "the hour, weekday or month of {} matters"}
    found = ", and ".join(findings[name].format(listing(columns)) for name, columns in hint.items())
    return f"{found}: try {' '.join(option(name, 'auto') for name in hint)}"


def describe(fitted: Fitted) -> Summary:
    features, classes, training, settings = fitted.features, fitted.classes, fitted.training, fitted.settings
    kinds = {
        "numeric": features.dense,
        "of them curved": len(features.curves),
        "calendar": len(features.times),
        "categorical": len(features.categorical),
        "text": len(features.text),
        "crossed": len(features.cross),
        "hashed slots in use" if features.hashed else "sparse indices": len(fitted.linear.slots)
        - features.reserved,
    }
    if classes.positive is None:
        labels = f"{len(classes.labels):,} classes: {listing(classes.labels)}"
    else:
        others = listing(label for label in classes.labels if label != classes.positive)
        share = training["positives"] / training["rows"]
        labels = f"positive {quoted(classes.positive)} ({share:.2%} of rows), negative {others}"
    finishing = training.get("finishing_passes", 0)
    plan, last = training["plan"], fitted.history[training["kept_epoch"] - 1]
    # What the user may want to act on comes first.
    rows = [("Hint", hinted(hint)) for hint in [training.get("hint")] if hint]
    if left_out := training.get("left_out"):
        rows.append(("Left out", f"{listing(left_out)}: new to the model; name a column in a role to add it"))
    if useless := training.get("useless"):
        rows.append(("Of little use", f"{listing(useless)}: they hardly move any margin"))
    repeats = training.get("repeated_rows")
    again = f", of which about {repeats:,} were learned from before and do not count again" if repeats else ""
    rows += [
        ("Rows", f"{training['rows']:,}{again}"),
        ("Labels", labels),
        ("Features", ", ".join(f"{count:,} {kind}" for kind, count in kinds.items() if count)),
        (
            "Objective",
            f"{settings['loss']}, alpha {settings['alpha']:.3g}, l1_ratio {settings['l1_ratio']:g}",
        ),
        (
            "Optimizer",
            f"{settings['optimizer']}, {settings['schedule']} step from {settings['learning_rate']:.3g}, "
            f"batch {settings['batch_size']}, {counted(len(fitted.history) - finishing, 'epoch')}"
            + (f", then {finishing:,} of L-BFGS" if finishing else ""),
        ),
        (
            "Plan",
            f"{_ROUTES[plan['route']]}, {counted(plan['buffers'], 'buffer')} an epoch, "
            f"{counted(plan['lanes'], 'lane')}",
        ),
        ("Training loss" if finishing else "Progressive loss", number(last["loss"])),
    ]
    if convergence := training.get("convergence"):
        rows.append(("Convergence", _convergence(**convergence)))
    if stopped := training.get("stopped"):
        rows.append(("Stopped", _REASONS[stopped]))
    if crowd := crowding(fitted):
        amount = "at least" if crowd.used == crowd.slots else "about"
        text = f"{crowd.used:,} slots used by {amount} {crowd.features:,} features, {crowd.colliding:.1%} colliding"
        rows.append(("Hash crowding", text))
    if "validation_loss" in last:
        rows.append(("Validation loss", f"{number(last['validation_loss'])} in epoch {last['epoch']}"))
    for name in ("missing_values", "skipped_rows"):
        if training[name]:
            rows.append((name.replace("_", " ").capitalize(), f"{training[name]:,}"))
    if fitted.threshold:
        rows.append(("Threshold", described_threshold(fitted)))
    return Summary("fastsgd model", [Table("", rows)])
