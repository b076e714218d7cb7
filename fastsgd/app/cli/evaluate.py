"""The commands that give a report: `evaluate`, `compare` and `metrics`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from fastsgd.app.cli.cluster import CLUSTER, connected
from fastsgd.app.cli.console import check_outputs, show
from fastsgd.app.cli.options import (
    DATASET,
    RESOURCES,
    AsJson,
    Data,
    Flag,
    Group,
    ModelPath,
    Options,
    column,
    columns,
    dataset,
    inputs,
    with_flags,
)
from fastsgd.core.errors import SettingError, option

if TYPE_CHECKING:
    from fastsgd.io.dataset import Dataset

ReportPath = Annotated[
    str | None, typer.Option("--report", metavar="OUT.html", help="Also write a page with pictures.")
]


def _costs(text: str) -> tuple[float, float]:
    try:
        false_positive, false_negative = map(float, text.split(","))
    except ValueError:
        raise SettingError(
            f"{option('costs', text)} must be two numbers, as in --costs 1,20: "
            "the cost of a false positive, then of a false negative."
        ) from None
    return false_positive, false_negative


REPORT_OPTIONS = Group(
    "Options",
    (
        Flag("exact", bool, "Spill scores to disk rather than merge close ones.", negatable=False),
        Flag("group_by", list[str], "Add a report for each value of these columns.", "COL,..."),
    ),
)
TARGET = Group(
    "Working point (choose one)",
    (
        Flag("min_precision", float, "The most recall with at least this precision.", "P"),
        Flag("min_recall", float, "The most precision with at least this recall.", "R"),
        Flag("max_fpr", float, "The most recall with at most this false positive rate.", "RATE"),
        Flag("top_k", float, "The most alerts up to this many.", "K"),
        Flag("costs", str, "The least cost, at these prices for each mistake.", "FP,FN", _costs),
        Flag("best", str, "The best F1.", "f1"),
    ),
)


def named_columns(texts: list[str], data: "Dataset") -> list[str]:
    """The columns that a flag names. A text is split at its commas unless a column has that very name."""
    from fastsgd.features.names import Names

    found: list[str] = []
    for text in texts:
        split = columns([text])
        whole = "," not in text or Names.of(data._open(split)[0]).find(text)
        found += [column(text)] if whole else split
    return found


def check_target(target: Options) -> None:
    from fastsgd.metrics import working_points

    if target:
        working_points.check_target({flag.name: target.get(flag.name) for flag in TARGET.flags})


def finish_report(report: Any, target: Options, path: str | None) -> tuple[Any, list[str]]:
    """The report with its working point, written to `path`; and what to say of that."""
    if target:
        report = report._annotated(working_point=report.working_point(**target))
    if path is None:
        return report, []
    report.to_html(path)
    return report, ["", f"Wrote the report to {path}."]


@with_flags(
    report_options=REPORT_OPTIONS, target=TARGET, reading=DATASET, resources=RESOURCES, cluster=CLUSTER
)
def evaluate(
    model: ModelPath,
    data: Data,
    report_path: ReportPath = None,
    save_threshold: Annotated[
        bool, typer.Option("--save-threshold", help="Save the working point's threshold into MODEL.")
    ] = False,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="COPY", help="Save it into a copy of MODEL instead."),
    ] = None,
    as_json: AsJson = False,
    *,
    report_options: Options,
    target: Options,
    reading: Options,
    resources: Options,
    cluster: Options,
) -> None:
    """Measure a model on labelled data, in one pass."""
    import fastsgd
    from fastsgd.core.resources import Resources
    from fastsgd.model.room import check_room

    saved = model if save_threshold and output is None else output
    if saved is not None and not target:
        raise SettingError(
            "Saving a threshold needs a working point, such as --min-precision 0.9 or --best f1. "
            "To write the report to a file, use --report."
        )
    check_target(target)
    check_room([model], Resources.resolve(**resources))
    loaded = fastsgd.load(model)
    check_outputs([saved, report_path], inputs(data, reading))
    check_outputs([report_path], [model])
    if target and len(loaded.classes) > 2:
        raise SettingError(f"A working point is for two classes, and {model} has {len(loaded.classes):,}.")
    source = dataset(data, reading)
    report_options["group_by"] = named_columns(report_options.get("group_by", []), source)
    with connected(cluster) as client:
        report = loaded.evaluate(source, **report_options, **resources, **client)
    report, said = finish_report(report, target, report_path)
    if saved is not None:
        loaded.with_threshold(report._annotations.working_point.threshold).save(saved)
        said = [*(said or [""]), f"Saved the working point's threshold into {saved}."]
    show(report.to_dict(), as_json, report, *said)


@with_flags(reading=DATASET, resources=RESOURCES)
def compare(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="Model files; the first is the baseline.", show_default=False
        ),
    ],
    data: Annotated[
        list[str],
        typer.Option(
            "--data", metavar="DATA", help="A file, folder, quoted glob or URL. It can be repeated."
        ),
    ],
    report_path: ReportPath = None,
    as_json: AsJson = False,
    *,
    reading: Options,
    resources: Options,
) -> None:
    """Measure models on the same rows, and say which differences are beyond chance."""
    import fastsgd

    if len(set(models)) < max(2, len(models)):
        raise SettingError("Give two or more model files, each once.")
    check_outputs([report_path], [*models, *inputs(data, reading)])
    comparison = fastsgd.compare({path: path for path in models}, dataset(data, reading), **resources)
    comparison, said = finish_report(comparison, {}, report_path)
    show(comparison.to_dict(), as_json, comparison, *said)


SCORES = Group(
    "Scores (several columns are compared with the first)",
    (
        Flag("logit", list[str], "Columns of log odds, or margins.", "COL,..."),
        Flag("probability", list[str], "Columns of probabilities of the positive class.", "COL,..."),
        Flag("score", list[str], "Columns of scores that only rank the rows.", "COL,..."),
    ),
)


@with_flags(scores=SCORES, report_options=REPORT_OPTIONS, target=TARGET, reading=DATASET, resources=RESOURCES)
def metrics(
    context: typer.Context,
    data: Data,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="T", help="Scores from here up are positive: 0.5 for probabilities, else 0."),
    ] = None,
    report_path: ReportPath = None,
    as_json: AsJson = False,
    *,
    scores: Options,
    report_options: Options,
    target: Options,
    reading: Options,
    resources: Options,
) -> None:
    """Measure any model, from a file of its scores and the labels."""
    from fastsgd.app.score_files import compare_columns, measure
    from fastsgd.core.resources import Resources

    if not scores:
        raise SettingError("Name the column of scores with --logit, --probability or --score.")
    check_target(target)
    check_outputs([report_path], inputs(data, reading))
    source, limits = dataset(data, reading), Resources.resolve(**resources)
    # The context has the flags in the order in which they were typed.
    named = [(name, kind) for kind in context.params for name in named_columns(scores.get(kind, []), source)]
    report: Any
    if len(named) == 1:
        report_options["group_by"] = named_columns(report_options.get("group_by", []), source)
        report = measure(source, named[0][1], named[0][0], limits, threshold, **report_options)
    else:
        if single := [*target, *report_options.keys() & {"group_by"}]:
            raise SettingError(f"{option(single[0])} is for one column of scores. Measure each alone.")
        if threshold is not None and len(scores) > 1:
            raise SettingError("--threshold cannot serve scores of different kinds. Leave it out.")
        report = compare_columns(source, named, limits, threshold, **report_options)
    report, said = finish_report(report, target, report_path)
    show(report.to_dict(), as_json, report, *said)
