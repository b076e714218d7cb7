"""Checking that a share which is held out at random is news to the model that it judges."""

from dataclasses import replace

import numpy as np

from fastsgd.core.errors import option
from fastsgd.core.losses import LogLoss
from fastsgd.model.fitted import Fitted
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.objective.stretches import are_related
from fastsgd.solve.prior.excerpt import Excerpt
from fastsgd.solve.problem import Problem

_FEWEST_ROWS = 100  # distinct ones
_LEAKED = 0.1  # of the held-out rows
_HARMLESS = 0.02  # weights a row, with which a model cannot learn single rows by heart


def find_leak(fitted: Fitted, problem: Problem, sample: Sample) -> str | None:
    """The sample is of the rows that were not held out."""
    weights, objective = fitted.linear.sparse.size + fitted.linear.numeric.size, problem.trials[0].objective
    if weights < _HARMLESS * fitted.training["rows"] or sample.count_rarer(objective) < _FEWEST_ROWS / 10:
        return None
    excerpt = Excerpt.of(sample, replace(objective, loss=LogLoss, l1=0.0), fitted.features.words)
    if len(np.unique(excerpt.keys)) < _FEWEST_ROWS:
        return None
    if problem.past.leaked > _LEAKED:
        found = f"The model in {option('init')} has learned from some of these rows"
    elif excerpt.has_many_copies:
        found = "Many rows are copies or near copies of others"
    elif are_related(excerpt.drawn, bool(excerpt.wordy.any())):
        found = "Neighbouring rows are related, as the chunks of a document or the rows of a user are"
    else:
        return None
    return (
        f"{found}, so the share that {option('validation')} holds out resembles the training rows more than new rows "
        "may. Its figures then flatter the model, and favour one that overfits. Give a dataset of unrelated rows."
    )
