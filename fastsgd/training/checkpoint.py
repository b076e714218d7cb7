"""Saving a run's position, and finding it again. docs/checkpoints.md describes the file."""

import dataclasses
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._scratch import check_writable
from fastsgd.errors import DataError, SettingError, listing, option, warn
from fastsgd.kernels.workspace import Shape
from fastsgd.model.archive import Archive, Arrays, is_archive
from fastsgd.model.fitted import scaling_arrays, scaling_from
from fastsgd.optimizers.base import Optimizer
from fastsgd.resources import format_bytes, memory_option
from fastsgd.settings import Settings
from fastsgd.stream.plan import Plan
from fastsgd.training import identity
from fastsgd.training.identity import Record
from fastsgd.training.job import Earlier, Job
from fastsgd.training.learner import CLOCKS, TOTALS, State, pack, unpack
from fastsgd.training.loop import Loop
from fastsgd.training.position import Best, Course, Position

_ARCHIVE = Archive("checkpoint", version=1)


def _state_arrays(prefix: str, shape: Shape, states: tuple[State, ...]) -> dict[str, NDArray[Any]]:
    return {
        f"{prefix}/state": np.stack([pack(shape, state.table[:, :3]) for state in states]),
        f"{prefix}/clocks": np.stack([state.tally[CLOCKS] for state in states]),
        f"{prefix}/totals": np.stack([state.tally[TOTALS] for state in states]),
        f"{prefix}/pending": np.stack(
            [pack(shape, each.pending) if len(each.pending) else each.pending for each in states]
        ),
    }


def _states_from(arrays: Arrays, prefix: str, shape: Shape, rule: Optimizer) -> Iterator[State]:
    for packed, clocks, totals, pending in zip(
        *(arrays[f"{prefix}/{name}"] for name in ("state", "clocks", "totals", "pending")), strict=True
    ):
        state = dataclasses.replace(
            State.start(rule, shape, 0.0), pending=np.zeros(shape.size if len(pending) else 0)
        )
        unpack(shape, packed, state.table[:, :3])
        unpack(shape, pending, state.pending)
        state.tally[CLOCKS], state.tally[TOTALS] = clocks, totals
        yield state


class Checkpoint:
    """The checkpoint of one run. `given` is all that the user set, as JSON."""

    def __init__(self, path: str, every: float, resume: bool, given: Record, memory: int) -> None:
        self.path, self._every, self._given, self._memory = path, every, identity.as_stored(given), memory
        self._document: Record = {}
        self._arrays: Arrays = {}
        self._saved: Position | None = None
        self._saved_at = time.monotonic()
        check_writable(path)
        if resume and os.path.exists(path):
            self._document, self._arrays = _ARCHIVE.read(path)
            changes = identity.setting_changes(
                self._document["given"], self._document["settings"], self._given
            )
            self._refuse(changes, SettingError)
            if memory < (needed := self._document["memory"]):
                raise SettingError(
                    f"Cannot resume from {path}: its plan was made for {memory_option(needed)}, and "
                    f"{format_bytes(memory)} is less. Give it as much again."
                )
            self._memory = needed
        elif os.path.exists(path) and os.path.getsize(path) and not is_archive(path):
            raise SettingError(
                f"{path} is not a checkpoint, and would be overwritten. Remove it, or choose another path."
            )

    def _refuse(self, changes: Iterable[str], error: type[Exception]) -> None:
        if found := list(changes):
            raise error(
                f"Cannot resume from {self.path}: {'; '.join(found)}. Restore what the run began with, "
                f"or start afresh by leaving out {option('resume', True)}."
            )

    @property
    def earlier(self) -> Earlier | None:
        """What the run being resumed had settled on, which holds even where this release would choose otherwise."""
        if not self._document:
            return None
        document = self._document
        return Earlier(
            Settings.of(document["settings"]),
            tuple(document["chosen"]),
            Plan(**document["plan"]),
            document["workers"],
            self._memory,
        )

    def begin(self, job: Job, data: Record, validation: Record | None) -> Position | None:
        """Check the data against the checkpoint's, and give its position; None if there is none."""
        document, self._job = self._document, job
        self._about = {
            "given": self._given,
            "settings": job.trials[0].settings.to_json(),
            "chosen": job.trials[0].chosen,
            "memory": self._memory,
            "plan": dataclasses.asdict(job.work.plan),
            "workers": job.work.workers,
            "data": data,
            "validation": validation,
        }
        if not document:
            return None
        changes = list(identity.data_changes(document["data"], data))
        if document["validation"] != validation:
            changes.append("the validation data differs")
        if not changes and job.work.plan != Plan(**document["plan"]):
            changes.append(f"the data can no longer be read by the route {document['plan']['route']}")
        self._refuse(changes, DataError)
        if names := identity.rewritten(document["data"], data):
            warn(
                f"{listing(names)} was written after the checkpoint. Samples of it are unchanged, so the run goes on."
            )
        try:
            self._saved = self._position(document["position"], self._arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise _ARCHIVE.damaged(self.path, f"its contents do not fit together ({error})") from error
        self._arrays = {}
        return self._saved

    def _position(self, fields: Mapping[str, Any], arrays: Arrays) -> Position:
        shape, rule, best = self._job.work.shape, self._job.trials[0].learners[0].rule, None
        if fields["best"] is not None:
            states = tuple(_states_from(arrays, "best", shape, rule))
            best = Best(
                fields["best"]["epoch"],
                float(fields["best"]["score"]),
                states,
                scaling_from(arrays, "best/scaling"),
            )
        states = tuple(_states_from(arrays, "optimizer", shape, rule))
        course = Course(fields["step"], states, tuple(fields["history"]), best, fields["stopped"])
        return Position(
            fields["epoch"], fields["buffer"], scaling_from(arrays), (course,), fields["missing_values"]
        )

    def _reached(self, position: Position) -> None:
        self._saved = None  # so as not to keep old states alive
        if time.monotonic() - self._saved_at >= self._every:
            self._save(position)

    def _save(self, position: Position) -> None:
        [course], shape = position.courses, self._job.work.shape
        if position is self._saved or course.failure is not None:
            return
        arrays = {**scaling_arrays(position.scaling), **_state_arrays("optimizer", shape, course.states)}
        if best := course.best:
            arrays |= {
                **scaling_arrays(best.scaling, "best/scaling"),
                **_state_arrays("best", shape, best.states),
            }
        fields = {
            "epoch": position.epoch,
            "buffer": position.buffer,
            "missing_values": position.missing,
            "step": course.step,
            "history": course.history,
            "stopped": course.stopped,
            "best": best and {"epoch": best.epoch, "score": repr(best.score)},
        }
        _ARCHIVE.write(self.path, {**self._about, "position": fields}, arrays)
        self._saved, self._saved_at = position, time.monotonic()

    def keep(self, loop: Loop) -> Position:
        """Run the loop, saving as it goes, and where it stands when it ends or is interrupted."""
        try:
            loop.run(self._reached)
        except KeyboardInterrupt as interrupt:
            self._save(loop.position)
            interrupt.add_note(
                f"A checkpoint is in {self.path}; go on from it with {option('resume', True)}."
            )
            raise
        self._save(loop.position)
        return loop.position
