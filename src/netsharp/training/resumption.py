"""A run's checkpoint file, and whether what it holds is taken up again."""

import tempfile
import warnings
from pathlib import Path

from netsharp.errors import NetsharpError
from netsharp.forking import cached_property
from netsharp.frontends.netsharp import without_weights
from netsharp.graph import Program, batch_input
from netsharp.graph.random import ROW_NUMBERS
from netsharp.training.checkpoint import Run, read_checkpoint, write_checkpoint
from netsharp.training.identity import difference, identity_of
from netsharp.training.job import Job
from netsharp.training.problem.problem import Problem
from netsharp.training.recipes.design import Design
from netsharp.training.recipes.recipe import count_steps

SECONDS_WORTH_KEEPING = 60
"""A checkpoint of less training may be replaced without asking."""


class Checkpoints:
    """Of one run. Only the first rank touches the file."""

    def __init__(self, job: Job, problem: Problem, design: Design) -> None:
        self._job, self._problem, self._design = job, problem, design
        self._settings = settings = problem.settings
        self.path = Path(settings.checkpoint) if settings.checkpoint and settings.ranks.is_first else None

    @cached_property
    def identity(self) -> dict[str, str]:
        return identity_of(self._job, self._problem, self._design)

    def resumed(self) -> Run | None:
        """The run to go on with, on every rank."""
        run, ranks = self._found(), self._settings.ranks
        content = self.path.read_bytes() if run and self.path and ranks.count > 1 else b""
        if (content := ranks.from_first(content)) and not ranks.is_first:
            with tempfile.TemporaryDirectory() as folder:
                (copy := Path(folder, "checkpoint")).write_bytes(content)
                run = read_checkpoint(copy)[0]
        self._require(not run or run.preparation.suits(self._problem))
        return run

    def check_fit(self, run: Run, fresh: Run, rows: int) -> None:
        """That a stored step takes and gives what a fresh one does, and stopped where one could have."""
        recipe, each = run.recipe, run.recipe.steps_per_epoch
        given = {x.op for x in fresh.step.inputs.values()} | {batch_input(ROW_NUMBERS, (), "int32").op}
        self._require(
            given.issuperset(x.op for x in Program(run.outputs, run.step.updates).inputs.values())
            and _kinds(run) == _kinds(fresh)
            and recipe.steps == count_steps(recipe.epochs, rows, recipe.batch_size)
            and 0 <= run.steps_taken - each * len(run.standing.history) <= each
        )

    def write(self, run: Run) -> None:
        assert self.path
        source = self._design.network.source
        try:
            write_checkpoint(self.path, run, self.identity, source and without_weights(source))
        except NetsharpError as error:  # the run may yet finish, and the last checkpoint is still whole
            warnings.warn(f"no checkpoint was saved this time: {error}", stacklevel=1)

    def delete(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)

    def _require(self, is_suitable: bool) -> None:
        if not is_suitable:
            raise NetsharpError(f"{self.path} is damaged: its training step doesn't suit its data; delete it")

    def _found(self) -> Run | None:
        path, settings = self.path, self._settings
        if path is None:
            return None
        if not path.exists():
            if not path.parent.is_dir():
                raise NetsharpError(f"cannot write {path}: there is no folder {path.parent}; create it first")
            return None
        run, identity = read_checkpoint(path)
        other = difference(self.identity, identity)
        # torchrun restarts a job with its first command line, and resuming changes nothing but the time.
        if not other and (settings.resume or settings.ranks.count > 1):
            return run
        if settings.resume:
            raise NetsharpError(
                f"cannot resume from {path}, which is of a run with {other}; make them alike, or delete it"
            )
        if run.seconds >= SECONDS_WORTH_KEEPING:
            way_on = f", of a run with {other}; save elsewhere" if other else "; go on with --resume"
            raise NetsharpError(
                f"{path} holds {run.seconds / 60:,.1f} minutes of training{way_on}, or delete it"
            )
        return None


def _kinds(run: Run) -> dict[str, object]:
    return {name: (y.shape, y.dtype) for name, y in run.outputs.items()}
