"""The first step of a run: what `init` and a checkpoint have already settled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from fastsgd.core.resources import Resources
from fastsgd.core.settings import Settings
from fastsgd.features.classes import Classes
from fastsgd.features.effects import Slope
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.archive import Arrays
from fastsgd.model.fitted import Fitted, scaling_from
from fastsgd.stream.plan import Plan
from fastsgd.training.checkpoint import Checkpoint
from fastsgd.training.options import Options


@dataclass(frozen=True)
class RunOrigin:
    """Each later step takes from here what is settled, and works out the rest. None is unsettled."""

    candidates: Sequence[Settings]
    resources: Resources
    checkpoint: Checkpoint
    held_out: float
    classes: Classes | None = None
    doubts_columns: bool = True  # whether the columns' roles have yet to be looked into
    resembles: Fitted | None = None  # the model whose data this run's has yet to be compared with
    earlier: Fitted | None = None  # the model whose rows still count
    whitening: Arrays = field(default_factory=dict)
    features: Mapping[str, Any] = field(default_factory=dict)  # fields of `Features`
    slopes: Mapping[str, Slope] = field(default_factory=dict)  # by column
    scaling: Scaling | None = None
    plan: Plan | None = None
    threads: int = 0  # that the chunks are cut for, if not those at hand
    epochs: int | None = None  # of SGD
    evidence: float | None = None  # in a row, as the prior found it
    chosen: tuple[str, ...] | None = None  # which of the candidate's settings the engine had chosen


def find_origin(candidates: Sequence[Settings], options: Options, resources: Resources) -> RunOrigin:
    options.check(candidates[0])
    checkpoint = Checkpoint(options, candidates[0], resources)
    origin = RunOrigin(candidates, resources, checkpoint, options.held_out, options.classes)
    if options.init is not None:
        earlier = options.init._fitted.for_training()
        origin = replace(
            origin, earlier=earlier, resembles=earlier, classes=earlier.classes, doubts_columns=False
        )
    if document := checkpoint.document:  # Its choices hold, even where this release would choose otherwise.
        features = document["data"]["features"]
        settled: dict[str, Any] = {"rules": features["rules"], "ngrams": Features.from_json(features).ngrams}
        settled |= {"namespaces": ()} if features["rules"] < 3 else {}
        settled |= {"respelled": None} if features.get("respelled", ()) is None else {}
        origin = replace(
            origin,
            candidates=[Settings.of(document["settings"])],
            resources=replace(resources, memory=document["memory"]),
            whitening=checkpoint.arrays,
            features=settled,
            slopes={own["column"]: Slope(**own) for own in features.get("slopes", ())},
            scaling=scaling_from(checkpoint.arrays),
            plan=Plan(**document["plan"]),
            threads=document.get("threads", 0),
            epochs=document["epochs"],
            evidence=document.get("row_evidence"),
            chosen=tuple(document["chosen"]),
            doubts_columns=False,
            resembles=None,
        )
    return origin
