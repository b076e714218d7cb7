"""A whole run, from a dataset to fitted models. `train`, `tune` and the estimator are all this."""

import collections
import contextlib
import dataclasses
from collections.abc import Generator, Sequence

import pyarrow as pa

from fastsgd.core.blas import one_blas_thread
from fastsgd.core.errors import DivergenceError
from fastsgd.core.resources import Resources, advising
from fastsgd.core.scratch import reclaim
from fastsgd.core.settings import Settings
from fastsgd.diagnose.doubts import warn_of_doubts
from fastsgd.diagnose.far_cells import far_cell_warnings
from fastsgd.features.encode import coded
from fastsgd.features.spec import RULES
from fastsgd.io.dataset import Dataset
from fastsgd.model.model import Model
from fastsgd.model.seen import Seen
from fastsgd.render.progress import Progress
from fastsgd.solve.base import Position, Setup, Solver
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.sgd.solver import SGDSolver
from fastsgd.stream.cells import naming_bad_cells
from fastsgd.stream.executors.cluster import Cluster
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.reading.budget import Budget
from fastsgd.training.carrying import carried, is_reshaped, with_slot_factors
from fastsgd.training.checkpoint import Checkpoint
from fastsgd.training.epochs import positions
from fastsgd.training.features import in_force
from fastsgd.training.finishing import finishing
from fastsgd.training.options import Options
from fastsgd.training.penalties import with_penalties
from fastsgd.training.planning import set_up
from fastsgd.training.result import Result, outcome
from fastsgd.training.sampling import sample_of
from fastsgd.training.signals import unwinding_on_sigterm
from fastsgd.training.training_set import Context, read
from fastsgd.training.transform import fit_transforms
from fastsgd.training.validation import Validation, open_validation


def fit(
    dataset: Dataset, candidates: Sequence[Settings], options: Options, resources: Resources
) -> list[Result | DivergenceError]:
    """A model for each of the candidate settings, or the reason why there is none."""
    options.check(candidates[0])
    init = options.init._fitted.for_training() if options.init else None
    checkpoint = Checkpoint.of(options, candidates[0], resources.memory)
    if resumed := checkpoint.resumed if checkpoint else None:
        candidates, resources = [resumed.settings], dataclasses.replace(resources, memory=resumed.memory)
    with advising(), unwinding_on_sigterm(), one_blas_thread(), contextlib.ExitStack() as cleanup:
        context = _context(options, resources, cleanup)
        data = read(
            dataset,
            candidates,
            context,
            init,
            options.classes,
            resumed.plan.route if resumed else None,
            resumed.rules if resumed else init.features.rules if init and init.features.hashed else RULES,
        )
        cleanup.enter_context(naming_bad_cells(data.reader, data.counts, candidates[0].scale))
        reshapes = init is not None and is_reshaped(init.features, data.features)
        if init and reshapes:
            candidates = [in_force(each, init, data.features) for each in candidates]
        setup = set_up(data, candidates, context, options.held_out, init, resumed)
        validation = open_validation(options, data, setup, context)
        rows, scaling = context.executor.call(
            fit_transforms, setup, data.reader, context.budget, None if reshapes else init and init.scaling
        )
        if init and reshapes:
            init = carried(init, data.features, scaling)
            scaling = init.scaling
        if not (init or options.quiet):
            warn_of_doubts(data.reader, rows, data.counts.rows, context.executor, context.budget)
        seen = Seen.of(data.features, coded(rows, data.features), init.seen if init else Seen())
        sample = sample_of(setup, rows, scaling, context)
        pa.default_memory_pool().release_unused()  # NumPy cannot reuse the pages that decoding has freed.
        setup = setup if resumed else with_penalties(setup, data.targets, sample, options)
        solver = SGDSolver(setup, context.executor, context.budget.threads)
        start = checkpoint.begin(data, setup, solver, validation, context.executor) if checkpoint else None
        inits = [with_slot_factors(init, each) if init and reshapes else init for each in setup.trials]
        start = start or Position(
            0,
            0,
            scaling,
            tuple(
                solver.start(each, scaling, rows, own) for each, own in zip(setup.trials, inits, strict=True)
            ),
        )
        run = _solve(setup, solver, sample, start, validation, options, context)
        del start, rows, init, inits  # so as not to keep them alive
        with contextlib.closing(run):
            end = checkpoint.keep(run) if checkpoint else collections.deque(run, maxlen=1)[0]
        found = [
            outcome(data, setup, solver, end, at, None if options.quiet else sample, seen, context.budget)
            for at in range(len(candidates))
        ]
        for trial, each in zip(setup.trials, found, strict=True):
            if isinstance(each, Result):
                each.warnings[:0] = far_cell_warnings(each.fitted, trial.objective, sample)
        return found


def _solve(
    setup: Setup,
    solver: Solver,
    sample: Sample,
    position: Position,
    validation: Validation | None,
    options: Options,
    context: Context,
) -> Generator[Position, None, None]:
    with contextlib.closing(
        positions(setup, solver, position, validation, options.callback, context.progress)
    ) as epochs:
        for position in epochs:
            yield position
    finish = finishing(setup, solver, sample, position, validation, options, context)
    del position
    yield from finish


def fit_one(dataset: Dataset, settings: Settings, options: Options, resources: Resources) -> Model:
    [found] = fit(dataset, [settings], options, resources)
    if isinstance(found, DivergenceError):
        raise found
    return found.model()


def _context(options: Options, resources: Resources, cleanup: contextlib.ExitStack) -> Context:
    executor = (
        cleanup.enter_context(Threads(resources.threads))
        if options.client is None
        else Cluster(options.client)
    )
    reclaim(resources.temp_dir)
    progress = cleanup.enter_context(Progress(resources.progress))
    return Context(Budget.of(executor.resources(resources)), executor, progress, cleanup)
