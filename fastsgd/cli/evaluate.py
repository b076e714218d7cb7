"""`fastsgd evaluate`."""

from fastsgd.cli.console import show
from fastsgd.cli.options import DATASET, RESOURCES, AsJson, Data, ModelPath, Options, dataset, with_flags


@with_flags(reading=DATASET, resources=RESOURCES)
def evaluate(
    model: ModelPath, data: Data, as_json: AsJson = False, *, reading: Options, resources: Options
) -> None:
    """Measure a model on labelled data, in one pass."""
    import fastsgd

    report = fastsgd.load(model).evaluate(dataset(data, reading), **resources)
    show(report.to_dict(), as_json, report)
