"""Saving a run's position, and finding it again. docs/reference/model-file.md describes the file."""

import collections
import contextlib
import dataclasses
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from fastsgd.core.errors import DataError, ModelFileError, SettingError, option
from fastsgd.core.resources import Resources, format_bytes, memory_option
from fastsgd.core.scratch import check_writable
from fastsgd.core.settings import Settings
from fastsgd.features.spec import Features
from fastsgd.model.archive import Archive, Arrays, kind_of_archive
from fastsgd.model.fitted import scaling_arrays
from fastsgd.model.migrations import is_finished, migrate_checkpoint
from fastsgd.solve.growth import Growth
from fastsgd.solve.lbfgs.search import Search
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.position import Best, Ending, Iterate, Position, TrialState
from fastsgd.solve.problem import Problem
from fastsgd.solve.sgd.state import State
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.plan import Plan
from fastsgd.training import identity
from fastsgd.training.identity import Record
from fastsgd.training.options import Options

if TYPE_CHECKING:
    from fastsgd.training.scan import TrainingSet
    from fastsgd.training.validation import Validation

_ARCHIVE = Archive("checkpoint", version=3)


class Checkpoint:
    """Without a path it keeps nothing. `document` and `arrays` are those of a file that is being resumed."""

    def __init__(self, options: Options, settings: Settings, resources: Resources) -> None:
        self.document: Record = {}
        self.arrays: Arrays = {}
        self._path = path = os.fspath(options.checkpoint or "")
        if options.checkpoint is None:
            return
        self._every, self._memory, self._threads = (
            options.checkpoint_every,
            resources.memory,
            resources.threads,
        )
        self._given = identity.as_stored(
            {
                **settings.to_json(),
                "validation": options.held_out or (None if options.validation is None else "a dataset"),
                "init": identity.model_record(options.init._fitted if options.init else None),
                "client": options.client is not None,
            }
        )
        self._saved: Position | None = None
        self._saved_at = time.monotonic()
        check_writable(path)
        if options.resume and os.path.exists(path):
            self._read()
        elif os.path.exists(path) and os.path.getsize(path):
            self._check_replaceable()

    def _read(self) -> None:
        contents = _ARCHIVE.read(self._path)
        with _ARCHIVE.unpacking(self._path):
            self.document, self.arrays = migrate_checkpoint(*contents)
        changes = identity.setting_changes(self.document["given"], self.document["settings"], self._given)
        self._refuse(changes, SettingError)
        if self._memory < (needed := self.document["memory"]):
            raise SettingError(
                f"Cannot resume from {self._path}: its plan was made for {memory_option(needed)}, and "
                f"{format_bytes(self._memory)} is less. Give it as much again."
            )
        self._memory = needed

    def _check_replaceable(self) -> None:
        if kind_of_archive(self._path) != _ARCHIVE.kind:
            raise SettingError(
                f"{self._path} is not a checkpoint, and would be overwritten. Remove it, or choose another path."
            )
        with contextlib.suppress(ModelFileError):  # A damaged one holds no work to lose.
            if not is_finished(_ARCHIVE.read(self._path, only=())[0]):
                raise SettingError(
                    f"{self._path} holds an unfinished run, which would be overwritten. Go on from it with "
                    f"{option('resume', True)}, or remove it to start afresh."
                )

    def _refuse(self, changes: Iterable[str], error: type[Exception]) -> None:
        if found := list(changes):
            raise error(
                f"Cannot resume from {self._path}: {'; '.join(found)}. Restore what the run began with, "
                f"or start afresh by removing the file."
            )

    def check_columns(self, features: Features) -> None:
        """Refuse other columns before the checkpoint's scaling and penalties are applied to them."""
        if self.document:
            self._refuse(identity.column_changes(self.document["data"]["features"], features), DataError)

    def begin(
        self,
        rows: "TrainingSet",
        problem: Problem,
        start: Position,
        held: "Validation | None",
        executor: Executor,
    ) -> Position:
        """Check the data against the checkpoint's, and give its position; or `start`, if there is none."""
        if not self._path:
            return start
        document, self._problem, trial = self.document, problem, problem.trials[0]
        known, validation = document.get("data", {}), None
        data = executor.call(identity.data_record, rows, problem.features, problem.plan, known)
        if held is not None and held.rows.selection is None:
            validation = {
                "rows": held.rows.feed.rows,
                "content": identity.checksum(held.rows.feed, held.rows.plan),
            }
        self._about = {
            "given": self._given,
            "settings": trial.settings.to_json(),
            "chosen": trial.chosen,
            "row_evidence": trial.evidence,
            "memory": self._memory,
            "threads": document.get("threads", self._threads),
            "plan": dataclasses.asdict(problem.plan),
            "epochs": problem.epochs,
            "data": data,
            "validation": validation,
        }
        if not document:
            return start
        changes = list(identity.data_changes(document["data"], data))
        if document["validation"] != validation:
            changes.append("the validation data differs")
        if not changes and problem.plan != Plan(**document["plan"]):
            changes.append(f"the data can no longer be read by the route {document['plan']['route']}")
        self._refuse(changes, DataError)
        with _ARCHIVE.unpacking(self._path):
            self._saved = self._restore(document["position"], start.trials[0].state)
        return self._saved

    def _restore(self, fields: Mapping[str, Any], like: State) -> Position:
        def take(prefix: str) -> Arrays:
            names = [name for name in self.arrays if name.startswith(prefix)]
            return {name.removeprefix(prefix): self.arrays.pop(name) for name in names}  # type: ignore[attr-defined]

        problem, best, iterate = self._problem, fields["best"], None
        trial = problem.trials[0]
        if best is not None:
            best = Best(
                best["epoch"],
                float(best["score"]),
                State.from_arrays(trial.updater.rule, like, take("best/")),
            )
        if own := take("finishing/"):
            coordinates = Coordinates(problem.scaling, trial.settings.fit_intercept, own["used"])
            iterate = Iterate(coordinates, Search.from_arrays(own), fields.get("shortage", 0.0))
        state, ending = State.from_arrays(trial.updater.rule, like, take("optimizer/")), fields["ending"]
        restored = TrialState(
            state,
            tuple(fields["history"]),
            best,
            fields["stopped"],
            None,
            iterate,
            ending and Ending(**ending),
            Growth(**growth) if (growth := fields.get("growth")) else None,
        )
        return Position(
            fields["epoch"], fields["buffer"], (restored,), fields["missing_values"], fields["refused"]
        )

    def _save(self, position: Position) -> None:
        def name(prefix: str, arrays: Arrays) -> dict[str, Any]:
            return {prefix + own: array for own, array in arrays.items()}

        [trial], problem = position.trials, self._problem
        if position is self._saved or trial.failure is not None:
            return
        arrays = scaling_arrays(problem.scaling) | name("optimizer/", trial.state.to_arrays())
        arrays |= problem.whitening.to_arrays() if problem.whitening else {}
        if best := trial.best:
            arrays |= name("best/", best.state.to_arrays())
        if iterate := trial.iterate:
            arrays |= name("finishing/", {"used": iterate.coordinates.used, **iterate.search.to_arrays()})
        fields = {
            "ending": trial.ending and trial.ending._asdict(),
            "growth": trial.growth and trial.growth._asdict(),
            "shortage": iterate.shortage if iterate else 0.0,
            "epoch": position.epoch,
            "buffer": position.buffer,
            "missing_values": position.missing,
            "refused": position.refused,
            "history": trial.history,
            "stopped": trial.stopped,
            "best": best and {"epoch": best.epoch, "score": repr(best.score)},
        }
        _ARCHIVE.write(self._path, {**self._about, "position": fields}, arrays)
        self._saved, self._saved_at = position, time.monotonic()

    def follow(self, positions: Iterator[Position]) -> Position:
        """Take a run to its end, saving as it goes, and where it stands when it ends or is interrupted."""
        if not self._path:
            return collections.deque(positions, maxlen=1)[0]
        position = next(positions)
        try:
            for position in positions:
                if time.monotonic() - self._saved_at >= self._every:
                    self._save(position)
        except KeyboardInterrupt as interrupt:
            self._save(position)
            interrupt.add_note(
                f"A checkpoint is in {self._path}; go on from it with {option('resume', True)}."
            )
            raise
        self._save(position)
        return position
