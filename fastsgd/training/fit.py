"""A whole run, from a dataset to fitted models. `train`, `tune` and the estimator are all this."""

import contextlib
import functools
from collections.abc import Sequence

from fastsgd.core.blas import one_blas_thread
from fastsgd.core.errors import DivergenceError, warn
from fastsgd.core.resources import Resources, advising
from fastsgd.core.settings import Settings
from fastsgd.core.signals import repeating_lost_signals, unwinding_on_sigterm
from fastsgd.diagnose.changes import check_changes
from fastsgd.diagnose.verdict import Verdict, judge
from fastsgd.io.dataset import Dataset
from fastsgd.model.fitted import Fitted
from fastsgd.model.model import Model
from fastsgd.stream.cells import naming_bad_cells
from fastsgd.training.define import define
from fastsgd.training.finalise import finalise
from fastsgd.training.heap import release_freed_memory
from fastsgd.training.options import Options
from fastsgd.training.origin import find_origin
from fastsgd.training.sample import check_sample, draw_sample
from fastsgd.training.scan import open_context, scan
from fastsgd.training.solve import solve
from fastsgd.training.validation import open_validation


def fit(
    dataset: Dataset, candidates: Sequence[Settings], options: Options, resources: Resources
) -> list[Verdict | DivergenceError]:
    """Make a model for each of the candidate settings, or give the reason why there is none."""
    origin = find_origin(candidates, options, resources)
    with (
        advising(),
        repeating_lost_signals(),
        unwinding_on_sigterm(),
        one_blas_thread(),
        contextlib.ExitStack() as cleanup,
    ):
        context = open_context(options.client, origin, cleanup)
        data = scan(dataset, origin, context)
        cleanup.enter_context(naming_bad_cells(data.reader, data.counts, candidates[0].scale))
        release = functools.partial(release_freed_memory, data, context.budget)
        drawn = draw_sample(data, origin, context)
        release()
        check_sample(data, drawn, origin, context, options.quiet)
        problem, sample, start = define(data, drawn, origin, context)
        del drawn  # The sample may have become a copy.
        if origin.resembles is not None:
            check_changes(origin.resembles, problem, sample, start, data.reader.name)
        release()
        validation = open_validation(options, data, problem, context)
        start = origin.checkpoint.begin(data, problem, start, validation, context.executor)
        end = solve(problem, sample, start, validation, origin.checkpoint, options, context, release)
        release()
        results = [finalise(data, problem, sample, end, at, origin) for at in range(len(candidates))]
        fitted = next((result for result in results if isinstance(result, Fitted)), None)
        if validation and fitted:
            for message in validation.list_warnings(fitted, problem, sample):
                warn(message)
        return [
            judge(result, problem, sample, end, at, context.budget.memory, options.quiet)
            if isinstance(result, Fitted)
            else result
            for at, result in enumerate(results)
        ]


def fit_one(dataset: Dataset, settings: Settings, options: Options, resources: Resources) -> Model:
    [found] = fit(dataset, [settings], options, resources)
    if isinstance(found, DivergenceError):
        raise found
    return hand_over(found)


def hand_over(verdict: Verdict) -> Model:
    """Give the caller a model, with the warnings that it has earned."""
    for message in verdict.warnings:
        warn(message)
    return Model(verdict.fitted)
