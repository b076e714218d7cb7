"""The update rules, one a file. A new one joins the kernel and the contract tests by being listed here."""

from fastsgd.solve.optimizers.adagrad import AdaGrad
from fastsgd.solve.optimizers.asgd import AveragedSGD
from fastsgd.solve.optimizers.base import Optimizer
from fastsgd.solve.optimizers.ftrl import FTRL
from fastsgd.solve.optimizers.sgd import SGD

OPTIMIZERS: dict[str, Optimizer] = {
    "adagrad": AdaGrad(),
    "sgd": SGD(),
    "asgd": AveragedSGD(),
    "ftrl": FTRL(),
    "whitened": AdaGrad(),  # for all that its own kernel does not do
}


def whitens(optimizer: str | None, l1: float) -> bool:
    """L1 sets weights to zero only in the columns' own basis, so with it `whitened` is AdaGrad."""
    return optimizer == "whitened" and not l1
