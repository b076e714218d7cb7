"""How `epochs` and `tol` together say when to stop."""

from fastsgd.core.losses import LOSSES
from fastsgd.core.settings import Settings
from fastsgd.features.spec import Features
from fastsgd.training import defaults

_TOL = 0.005


def tol_in_force(settings: Settings, continues: bool) -> float | None:
    """Converging on new rows alone would make a continued model forget the earlier ones."""
    stops_otherwise = settings.epochs is not None or settings.patience is not None or continues
    return settings.tol or (None if stops_otherwise or not LOSSES[settings.loss].ranks_models else _TOL)


def sgd_epochs(settings: Settings, rows: int, features: Features, continues: bool) -> int:
    """With `tol`, `epochs` is a limit on passes of all kinds, and SGD takes no more of them than it needs."""
    if tol_in_force(settings, continues) is None:
        return defaults.epochs(settings, rows, features)
    wanted = defaults.epochs_before_finishing(rows, features)
    return min(settings.epochs or wanted, wanted)


def expected_passes(settings: Settings, rows: int, features: Features, continues: bool) -> int:
    """Rare features are seldom settled by SGD, nor is anything settled to a tighter `tol`."""
    tol = tol_in_force(settings, continues)
    finishes = tol is not None and (tol < _TOL or features.hashed or features.kind == "indexed")
    return sgd_epochs(settings, rows, features, continues) + finishes
