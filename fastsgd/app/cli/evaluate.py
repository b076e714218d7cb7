"""`fastsgd evaluate`."""

from typing import Annotated

import typer

from fastsgd.app.cli.cluster import CLUSTER, connected
from fastsgd.app.cli.console import show
from fastsgd.app.cli.options import (
    DATASET,
    RESOURCES,
    AsJson,
    Data,
    ModelPath,
    Options,
    dataset,
    inputs,
    with_flags,
)
from fastsgd.app.cli.outputs import check_outputs
from fastsgd.app.cli.reports import QUESTIONS, TARGET, ReportPath, check_target, finished, named_columns
from fastsgd.core.errors import SettingError


@with_flags(questions=QUESTIONS, target=TARGET, reading=DATASET, resources=RESOURCES, cluster=CLUSTER)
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
    questions: Options,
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
    questions["group_by"] = named_columns(questions.get("group_by", []), source)
    with connected(cluster) as client:
        report = loaded.evaluate(source, **questions, **resources, **client)
    report, said = finished(report, target, report_path)
    if saved is not None:
        loaded.with_threshold(report._annotations.working_point.threshold).save(saved)
        said = [*(said or [""]), f"Saved the working point's threshold into {saved}."]
    show(report.to_dict(), as_json, report, *said)
