"""Saving a run's position, and finding it again. docs/checkpoints.md describes the file."""

import dataclasses
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fastsgd.core.errors import DataError, SettingError, listing, option, warn
from fastsgd.core.resources import format_bytes, memory_option
from fastsgd.core.scratch import check_writable
from fastsgd.core.settings import Settings
from fastsgd.model.archive import Archive, Arrays, kind_of_archive
from fastsgd.model.fitted import scaling_arrays, scaling_from
from fastsgd.model.migrations import migrate_features
from fastsgd.solve.base import Best, Ending, Position, Setup, Solver, States, TrialState
from fastsgd.solve.lbfgs.solver import arrays_of, iterate_from
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.plan import Plan
from fastsgd.training import identity
from fastsgd.training.identity import Record
from fastsgd.training.options import Options
from fastsgd.training.planning import Resumed
from fastsgd.training.training_set import TrainingSet
from fastsgd.training.validation import Validation

_ARCHIVE = Archive("checkpoint", version=3)


class Checkpoint:
    def __init__(self, options: Options, settings: Settings, memory: int) -> None:
        self.path = path = os.fspath(options.checkpoint or "")
        self._every, self._memory = options.checkpoint_every, memory
        self._given = identity.as_stored(
            {
                **settings.to_json(),
                "validation": options.held_out or (None if options.validation is None else "a dataset"),
                "init": identity.model_record(options.init._fitted if options.init else None),
                "client": options.client is not None,
            }
        )
        self._document: Record = {}
        self._arrays: Arrays = {}
        self._saved: Position | None = None
        self._saved_at = time.monotonic()
        check_writable(path)
        if options.resume and os.path.exists(path):
            self._document, self._arrays = _ARCHIVE.read(path)
            if self._document["version"] < 3:
                data = self._document["data"]
                data["features"] = identity.as_stored(migrate_features(data["features"]).to_json())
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
        elif os.path.exists(path) and os.path.getsize(path) and kind_of_archive(path) != _ARCHIVE.kind:
            raise SettingError(
                f"{path} is not a checkpoint, and would be overwritten. Remove it, or choose another path."
            )

    @classmethod
    def of(cls, options: Options, settings: Settings, memory: int) -> "Checkpoint | None":
        return None if options.checkpoint is None else cls(options, settings, memory)

    def _refuse(self, changes: Iterable[str], error: type[Exception]) -> None:
        if found := list(changes):
            raise error(
                f"Cannot resume from {self.path}: {'; '.join(found)}. Restore what the run began with, "
                f"or start afresh by leaving out {option('resume', True)}."
            )

    @property
    def resumed(self) -> Resumed | None:
        if not self._document:
            return None
        document = self._document
        return Resumed(
            Settings.of(document["settings"]),
            tuple(document["chosen"]),
            Plan(**document["plan"]),
            document["workers"],
            self._memory,
            document.get("epochs", document["settings"]["epochs"]),
            document["data"]["features"]["rules"],
        )

    def begin(
        self, rows: TrainingSet, setup: Setup, solver: Solver, held: Validation | None, executor: Executor
    ) -> Position | None:
        """Check the data against the checkpoint's, and give its position; None if there is none."""
        document, self._setup, self._solver = self._document, setup, solver
        data, validation = executor.call(identity.data_record, rows, setup.plan), None
        if held is not None and held.rows.selection is None:
            validation = {
                "rows": held.rows.feed.rows,
                "content": identity.checksum(held.rows.feed, held.rows.plan),
            }
        self._about = {
            "given": self._given,
            "settings": setup.trials[0].settings.to_json(),
            "chosen": setup.trials[0].chosen,
            "memory": self._memory,
            "plan": dataclasses.asdict(setup.plan),
            "workers": setup.workers,
            "epochs": setup.epochs,
            "data": data,
            "validation": validation,
        }
        if not document:
            return None
        changes = list(identity.data_changes(document["data"], data))
        if document["validation"] != validation:
            changes.append("the validation data differs")
        if not changes and setup.plan != Plan(**document["plan"]):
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
        def under(prefix: str) -> Arrays:
            return {
                name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)
            }

        def states(prefix: str) -> States:
            return self._solver.restore(self._setup.trials[0], under(prefix))

        best = fields["best"]
        if best is not None:
            best = Best(
                best["epoch"], float(best["score"]), states("best/"), scaling_from(arrays, "best/scaling")
            )
        trial = TrialState(
            fields["step"], states("optimizer/"), tuple(fields["history"]), best, fields["stopped"]
        )
        scaling, setup = scaling_from(arrays), self._setup
        if own := under("finishing/"):
            iterate = iterate_from(own, scaling, setup.features.slots, setup.settings.fit_intercept)
            trial = dataclasses.replace(trial, iterate=iterate)
        if fields.get("ending"):
            trial = dataclasses.replace(trial, ending=Ending(**fields["ending"]))
        return Position(fields["epoch"], fields["buffer"], scaling, (trial,), fields["missing_values"])

    def _save(self, position: Position) -> None:
        def named(prefix: str, states: States) -> dict[str, Any]:
            return {prefix + name: array for name, array in self._solver.arrays(states).items()}

        [trial] = position.trials
        if position is self._saved or trial.failure is not None:
            return
        arrays = scaling_arrays(position.scaling) | named("optimizer/", trial.states)
        if best := trial.best:
            arrays |= scaling_arrays(best.scaling, "best/scaling") | named("best/", best.states)
        if trial.iterate:
            arrays |= {f"finishing/{name}": array for name, array in arrays_of(trial.iterate).items()}
        fields = {
            "ending": trial.ending and trial.ending._asdict(),
            "epoch": position.epoch,
            "buffer": position.buffer,
            "missing_values": position.missing,
            "step": trial.step,
            "history": trial.history,
            "stopped": trial.stopped,
            "best": best and {"epoch": best.epoch, "score": repr(best.score)},
        }
        _ARCHIVE.write(self.path, {**self._about, "position": fields}, arrays)
        self._saved, self._saved_at = position, time.monotonic()

    def keep(self, positions: Iterator[Position]) -> Position:
        """Follow a run, saving as it goes, and where it stands when it ends or is interrupted."""
        position = next(positions)
        try:
            for position in positions:
                self._saved = None  # so as not to keep old states alive
                if time.monotonic() - self._saved_at >= self._every:
                    self._save(position)
        except KeyboardInterrupt as interrupt:
            self._save(position)
            interrupt.add_note(
                f"A checkpoint is in {self.path}; go on from it with {option('resume', True)}."
            )
            raise
        self._save(position)
        return position
