"""Seeded data of any size with a known true model, for tests and benchmarks. Not installed with fastsgd.

>>> problem = SparseProblem(positive_rate=0.1)
>>> X, y = problem.arrays(10_000, seed=1)
>>> excess_loss(y, problem.margins(X), problem.margins(X))
0.0
"""

from data_tools.clicks import ClickProblem, DriftingProblem, IdProblem
from data_tools.corpus import TextProblem
from data_tools.dense import CorrelatedProblem, HeavyTailedProblem
from data_tools.embeddings import EmbeddingProblem
from data_tools.loss import constant_log_loss, excess_loss, log_loss
from data_tools.nested import NestedProblem
from data_tools.sparse import SparseProblem
from data_tools.writers import FORMATS, Problem, labels_path, write
from fastsgd.app.synthetic import DenseProblem

__all__ = [
    "FORMATS",
    "ClickProblem",
    "CorrelatedProblem",
    "DenseProblem",
    "DriftingProblem",
    "EmbeddingProblem",
    "HeavyTailedProblem",
    "IdProblem",
    "NestedProblem",
    "Problem",
    "SparseProblem",
    "TextProblem",
    "constant_log_loss",
    "excess_loss",
    "labels_path",
    "log_loss",
    "write",
]
