"""The benchmark's rows: the work, who does it, and the ratios to reach."""

from functools import partial

from bench.jobs import ours, scikit_learn
from bench.race import OURS, Contestant, Race, Target
from bench.store import Data
from data_tools import DenseProblem

EPOCHS = 5
SKLEARN = "scikit-learn"


def dense(rows: int, features: int) -> Data:
    return Data(DenseProblem, rows, (("features", features),))


def _dense_in_memory(rows: int, features: int) -> Race:
    return Race(
        f"dense-{features}",
        f"Dense in memory, {features:,} columns, {EPOCHS} epochs",
        dense(rows, features),
        (
            Contestant(OURS, partial(ours.TrainInMemory, epochs=EPOCHS), "npy"),
            Contestant(SKLEARN, partial(scikit_learn.Fit, epochs=EPOCHS), "npy", peer=True),
        ),
        (Target(SKLEARN, OURS, must=6),),
        loss_slack=0,
    )


RACES = (_dense_in_memory(4_000_000, 28), _dense_in_memory(2_000_000, 128))
