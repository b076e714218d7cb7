"""The states of one trial's classes, as the softmax kernel takes them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.kernels.softmax import ByClass, Mixings, learn_softmax
from fastsgd.solve.kernels.workspace import DenseInput, Labels, Mixing, Scratch, SparseInput, aligned
from fastsgd.solve.sgd.state import Job


class SoftmaxStates:
    def __init__(self, jobs: Sequence[Job], mixings: Sequence[Mixing | None], scratch: Scratch) -> None:
        self._updater, self._states, self._scratch = jobs[0][0], [state for _, state, _ in jobs], scratch
        self._numbers = np.argmax([updater.signs for updater, _, _ in jobs], axis=0).astype(np.float32)
        classes, states = len(jobs), self._states
        self._own = ByClass(
            np.array([state.table.ctypes.data for state in states], np.int64),
            np.array([state.pending.ctypes.data for state in states], np.int64),
            states[0].table,
            states[0].pending,
            np.empty((classes, len(states[0].tally))),
            aligned(classes, scratch.cells.size).reshape(classes, *scratch.cells.shape),
            np.zeros((classes, len(scratch.marks)), np.int32),
            aligned(classes, scratch.rows.size).reshape(classes, *scratch.rows.shape),
        )
        self._mixings = None
        if given := [each for each in mixings if each]:
            fields = ("diagonal", "gains", "curvature", "sparse_ratio")
            self._mixings = Mixings(
                given[0], *(np.array([getattr(each, name) for each in given]) for name in fields)
            )

    def learn(
        self,
        dense: DenseInput | None,
        sparse: SparseInput | None,
        targets: Labels,
        order: NDArray[np.uint32],
        steps: NDArray[np.float64],
    ) -> None:
        updater, own = self._updater, self._own
        own.tallies[:] = [state.tally for state in self._states]
        learn_softmax(
            None if self._mixings else updater.rule,
            self._mixings,
            updater.constants,
            updater.weight_factors(self._states[0]),
            dense,
            sparse,
            targets._replace(signs=self._numbers),
            order,
            steps,
            own,
            self._scratch,
        )
        for state, tally in zip(self._states, own.tallies, strict=True):
            state.tally[:] = tally
