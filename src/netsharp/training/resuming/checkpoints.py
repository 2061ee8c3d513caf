"""When checkpoints are written, and when one is taken up again."""

import math
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from time import monotonic

import numpy as np

from netsharp.backends.ranks import RankLost
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import without_weights
from netsharp.graph import Array, Program, batch_input
from netsharp.graph.network import Network
from netsharp.graph.random import ROW_NUMBERS
from netsharp.training.designing.design import Problem
from netsharp.training.designing.designers import Net
from netsharp.training.epochs.loop import Keeping
from netsharp.training.resuming.checkpoint_file import Run, read_checkpoint, write_checkpoint
from netsharp.training.resuming.identity import difference, identity_of
from netsharp.training.resuming.signals import HeldSignals

_SECONDS_APART = 30
_WORK_FOR_EACH_WRITE = 20
"""Unless the user says how often, writing takes no more than one part in this many of the time."""
_SECONDS_WORTH_KEEPING = 60
"""A checkpoint of less training may be replaced without asking."""


class Checkpoints:
    """Of one run. Only the first rank touches the file."""

    def __init__(self, problem: Problem, net: Net, network: Network) -> None:
        self._problem, self._net, self._network = problem, net, network
        self._settings = settings = problem.settings
        self.path = Path(settings.checkpoint) if settings.checkpoint and settings.ranks.is_first else None

    @cached_property
    def identity(self) -> dict[str, str]:
        return identity_of(self._problem, self._net, self._network)

    def resumed(self, fresh: Run) -> Run | None:
        """The run to go on with, on every rank."""
        run, ranks = self._found(), self._settings.ranks
        content = self.path.read_bytes() if run and self.path and ranks.count > 1 else b""
        if (content := ranks.from_first(content)) and not ranks.is_first:
            with tempfile.TemporaryDirectory() as folder:
                (copy := Path(folder, "checkpoint")).write_bytes(content)
                run = read_checkpoint(copy)[0]
        if run and not _fits(run, fresh, len(self._problem.training_rows)):
            raise NetsharpError(f"{self.path} is damaged: its training step doesn't suit its data; delete it")
        return run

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
        if run.seconds >= _SECONDS_WORTH_KEEPING:
            way_on = f", of a run with {other}; save elsewhere" if other else "; go on with --resume"
            raise NetsharpError(
                f"{path} holds {run.seconds / 60:,.1f} minutes of training{way_on}, or delete it"
            )
        return None

    @contextmanager
    def guarding(self, run: Run, read: Callable[[], Mapping[str, Array]]) -> Iterator[Keeping]:
        """Within it, Ctrl-C and SIGTERM wait until a checkpoint is written. `Loop.run` takes its value."""
        started, apart, ranks = monotonic(), self._settings.checkpoint_seconds, self._settings.ranks
        due = started + (apart or _SECONDS_APART)
        last: Run | None = None

        def now() -> Run:
            return replace(run, state={**run.state, **read()}, seconds=run.seconds + monotonic() - started)

        def write() -> None:
            nonlocal due
            before = monotonic()
            if self.path:
                self._write(self.path, last or now())
            due = monotonic() + (apart or max(_SECONDS_APART, _WORK_FOR_EACH_WRITE * (monotonic() - before)))

        def between_steps() -> None:
            # All stop at the same step. Under NCCL, a rank that went on would wait in vain, and save nothing.
            if ranks.added_up(np.array([signals.held or 0]))[0]:
                if not signals.held:
                    raise RankLost("another rank was told to stop")
                write()
                signals.deliver()
            elif monotonic() > due:
                write()

        @contextmanager
        def keeping() -> Iterator[Callable[[], None]]:
            """Gives a function to call between steps."""
            nonlocal last
            yield between_steps
            # The checks that follow spoil the state. A run resumed from here scores its last epoch again.
            if self.path:
                last = replace(now(), standing=replace(run.standing, history=run.standing.history[:-1]))

        with HeldSignals(is_wanted=bool(self._settings.checkpoint)) as signals:
            try:
                yield keeping()
            except RankLost:
                write()
                raise
            if signals.held:
                write()

    def _write(self, path: Path, run: Run) -> None:
        source = self._network.source
        try:
            write_checkpoint(
                path, run, self.identity, self._problem.schema, source and without_weights(source)
            )
        except NetsharpError as error:  # the run may yet finish, and the last checkpoint is still whole
            warnings.warn(f"no checkpoint was saved this time: {error}", stacklevel=1)


def _fits(run: Run, fresh: Run, rows: int) -> bool:
    each = math.ceil(rows / run.recipe.batch_size)
    given = {x.op for x in fresh.step.inputs.values()} | {batch_input(ROW_NUMBERS, (), "int32").op}
    return (
        given.issuperset(x.op for x in Program(run.outputs, run.step.updates).inputs.values())
        and _kinds(run) == _kinds(fresh)
        and run.recipe.steps == each * run.recipe.epochs
        and 0 <= run.steps_taken - each * len(run.standing.history) <= each
    )


def _kinds(run: Run) -> dict[str, object]:
    return {name: (y.shape, y.dtype) for name, y in run.outputs.items()}
