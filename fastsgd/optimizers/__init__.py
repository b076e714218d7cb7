"""The update rules, one a file. A new one joins the kernel and the contract tests by being listed here."""

from fastsgd.optimizers.adagrad import AdaGrad
from fastsgd.optimizers.base import Optimizer

OPTIMIZERS: dict[str, Optimizer] = {"adagrad": AdaGrad()}
