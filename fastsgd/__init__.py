"""Train and evaluate linear classifiers on data far larger than memory.

The names in `__all__` are the public interface, with `SGDClassifier`, which needs scikit-learn.
Every submodule is private, and may change in any release.
"""

import importlib as _importlib
import typing as _typing

from fastsgd._version import __version__
from fastsgd.core.errors import (
    DataError,
    DivergenceError,
    FastSGDError,
    FastSGDWarning,
    MissingExtraError,
    ModelFileError,
    SettingError,
    StorageError,
)
from fastsgd.core.pickles import _restore as _restore

if _typing.TYPE_CHECKING:
    from fastsgd.app.estimator import SGDClassifier as SGDClassifier
    from fastsgd.io.dataset import Dataset
    from fastsgd.metrics import BinaryMetrics, MulticlassReport, Report
    from fastsgd.metrics.comparison.result import Comparison
    from fastsgd.model.comparison import compare
    from fastsgd.model.model import Model, load
    from fastsgd.model.serving.scorer import Scorer
    from fastsgd.training.train import train
    from fastsgd.training.tuning import Tuning, tune

__all__ = [
    "BinaryMetrics",
    "Comparison",
    "DataError",
    "Dataset",
    "DivergenceError",
    "FastSGDError",
    "FastSGDWarning",
    "MissingExtraError",
    "Model",
    "ModelFileError",
    "MulticlassReport",
    "Report",
    "Scorer",
    "SettingError",
    "StorageError",
    "Tuning",
    "__version__",
    "compare",
    "load",
    "train",
    "tune",
]

# These load Numba or pyarrow, so each is imported when it is first asked for.
_HOMES = {
    "BinaryMetrics": "metrics",
    "Comparison": "metrics.comparison.result",
    "compare": "model.comparison",
    "Dataset": "io.dataset",
    "Model": "model.model",
    "SGDClassifier": "app.estimator",
    "Scorer": "model.serving.scorer",
    "Tuning": "training.tuning",
    "tune": "training.tuning",
    "MulticlassReport": "metrics",
    "Report": "metrics",
    "load": "model.model",
    "train": "training.train",
}


def __getattr__(name: str) -> _typing.Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastsgd' has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f"fastsgd.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
