"""When checkpoints are written: at intervals, and before a signal or a lost rank ends the run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from time import perf_counter  # on Windows, monotonic() may move only every 15.6 ms

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.graph import Array
from netsharp.model import Model
from netsharp.options import Settings
from netsharp.ranks import RankLost
from netsharp.training.checkpoint import Run
from netsharp.training.resumption import Checkpoints
from netsharp.training.signals import HeldSignals

_SECONDS_APART = 30
_WORK_FOR_EACH_WRITE = 20
"""Unless the user says how often, writing takes no more than one part in this many of the time."""


class Guard:
    """Within it, Ctrl-C and SIGTERM wait until the work is in a file. `read` gives the runner's state."""

    def __init__(
        self, settings: Settings, checkpoints: Checkpoints, run: Run, read: Callable[[], Mapping[str, Array]]
    ) -> None:
        self._settings, self._checkpoints, self._run, self._read = settings, checkpoints, run, read
        self._signals = HeldSignals(is_wanted=bool(settings.checkpoint))
        self._started = perf_counter()
        self._due = self._started + (settings.checkpoint_seconds or _SECONDS_APART)
        self._at_last_step: Run | None = None
        self._is_saved = False

    def __enter__(self) -> "Guard":
        self._signals.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, RankLost) or (self._signals.held and not error and not self._is_saved):
                self._write()
        finally:
            self._signals.__exit__()

    @contextmanager
    def keeping(self) -> Iterator[Callable[[], None]]:
        """Round the steps. It gives a function to call between them."""
        yield self._between_steps
        # The checks that follow spoil the state. A run resumed from here scores its last epoch again.
        if self._checkpoints.path:
            standing = replace(self._run.standing, history=self._run.standing.history[:-1])
            self._at_last_step = replace(self._now(), standing=standing)

    def save(self, model: Model) -> None:
        """If the settings name a file for it. That takes the checkpoint's place, or else one is written."""
        if self._settings.save_to and self._settings.ranks.is_first:
            try:
                model.save(self._settings.save_to)
            except NetsharpError as error:
                self._write()
                if self._checkpoints.path and self._checkpoints.path.exists():
                    error.add_note(f"{self._checkpoints.path} keeps the run; once that is mended, resume it")
                raise
            self._is_saved = True
            self._checkpoints.delete()

    def _between_steps(self) -> None:
        # All stop at the same step. Under NCCL, a rank that went on would wait in vain, and save nothing.
        if self._settings.ranks.added_up(np.array([self._signals.held or 0]))[0]:
            if not self._signals.held:
                raise RankLost("another rank was told to stop")
            self._write()
            self._signals.deliver()
        elif perf_counter() > self._due:
            self._write()

    def _write(self) -> None:
        before = perf_counter()
        if self._checkpoints.path:
            self._checkpoints.write(self._at_last_step or self._now())
        usual = max(_SECONDS_APART, _WORK_FOR_EACH_WRITE * (perf_counter() - before))
        self._due = perf_counter() + (self._settings.checkpoint_seconds or usual)

    def _now(self) -> Run:
        seconds = self._run.seconds + perf_counter() - self._started
        return replace(self._run, state={**self._run.state, **self._read()}, seconds=seconds)
