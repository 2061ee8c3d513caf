"""When a checkpoint is taken up again, and when one is written: at intervals, and before a run is stopped."""

import signal
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from time import monotonic, perf_counter
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from netsharp.errors import NetsharpError, Option, warn
from netsharp.ranks import ALONE, RankLost, Ranks

DATA, NETWORK, CONFIG = "data", "network", "config"
"""The keys of an identity whose values are digests. The other keys are settings."""
_OTHER = {NETWORK: "another network", DATA: "other data", CONFIG: "other settings or data"}

SECONDS_WORTH_KEEPING = 60
"""A checkpoint of less training may be replaced without asking."""
SECONDS_APART = 30
_WORK_FOR_EACH_WRITE = 20
"""Unless the user says how often, writing takes no more than one part in this many of the time."""
_SECONDS_OF_ECHO = 0.5
"""A second Ctrl-C within this time is the first again, since launchers such as torchrun pass signals on."""


class Saved(Protocol):
    """What every checkpoint says of its run."""

    @property
    def identity(self) -> Mapping[str, str]:
        """What tells the run from others: the data, the network and the settings, as the user gave them."""

    @property
    def seconds(self) -> float:
        """The time that it has trained so far."""


_Saved = TypeVar("_Saved", bound=Saved)


def difference(mine: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    """Describes the first way in which the other identity differs from mine, or returns None."""
    for name in sorted(mine.keys() | other.keys(), key=lambda name: (name == DATA, name in _OTHER, name)):
        if mine.get(name) != other.get(name):
            setting = f"{name} {other.get(name, 'left out')!s:.60}, where this has {mine.get(name, 'none')}"
            return _OTHER.get(name, setting)
    return None


class Checkpointer:
    """Keeps the checkpoint of one run, or does nothing if `path` is None. Only the first rank has the file.

    `identity` is a function because it may read all the data, which a short run never needs to.
    """

    def __init__(
        self,
        path: Any,
        identity: Callable[[], Mapping[str, str]],
        seconds_apart: float | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        self.path = Path(path) if path and ranks.is_first else None
        self._identity, self._seconds_apart, self._ranks = identity, seconds_apart, ranks
        self._signals = HeldSignals(is_wanted=bool(path))
        self._seconds_before = 0.0
        self._is_finished = False

    def resumed(self, read: Callable[[Path], _Saved], resume: bool | None) -> _Saved | None:
        """Returns the checkpoint to go on from, if any, on every rank.

        If `resume` is None, a checkpoint of this same run is taken up unasked, and any other is not.
        """
        saved = self._found(read, resume)
        content = self.path.read_bytes() if saved and self.path and self._ranks.count > 1 else b""
        if (content := self._ranks.from_first(content)) and not self._ranks.is_first:
            with tempfile.TemporaryDirectory() as folder:
                (copy := Path(folder, "checkpoint")).write_bytes(content)
                saved = read(copy)
        self._seconds_before = saved.seconds if saved else 0.0
        return saved

    def _found(self, read: Callable[[Path], _Saved], resume: bool | None) -> _Saved | None:
        if (path := self.path) is None:
            return None
        if not path.exists():
            if not path.parent.is_dir():
                raise NetsharpError(f"cannot write {path}: there is no folder {path.parent}; create it first")
            return None
        saved = read(path)
        other = difference(self._identity(), saved.identity)
        if not other and resume is not False:
            return saved
        if resume:
            raise NetsharpError(
                f"cannot resume from {path}, which is of a run with {other}; make them alike, or delete it"
            )
        if saved.seconds >= SECONDS_WORTH_KEEPING:
            held = f"{path} holds {saved.seconds / 60:,.1f} minutes of training"
            if other:
                raise NetsharpError(f"{held}, of a run with {other}; save elsewhere, or delete it")
            raise NetsharpError(held, "; go on ", Option("resume", True, lead="with"), ", or delete it")
        return None

    def writing(self, write: Callable[[Path, Mapping[str, str], float], None]) -> Self:
        """Opens a `with` block, in which Ctrl-C and SIGTERM wait until the work is in a file.

        `write` takes the path, the identity and the seconds of training.
        """
        self._write_to = write
        return self

    def __enter__(self) -> Self:
        self._started = perf_counter()  # on Windows, monotonic() may move only every 15.6 ms
        self._due = self._started + (self._seconds_apart or SECONDS_APART)
        self._signals.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if isinstance(error, RankLost) or (self._signals.held and not error and not self._is_finished):
                self._write()
        finally:
            self._signals.__exit__()

    def between_steps(self) -> None:
        """Writes a checkpoint if one is due, or if a signal is waiting to stop the run."""
        # All stop at the same step. Under NCCL, a rank that went on would wait in vain, and save nothing.
        held = self._signals.held or 0
        if held if self._ranks.count == 1 else self._ranks.added_up(np.array([held]))[0]:
            if not self._signals.held:
                raise RankLost("another rank was told to stop")
            self._write()
            self._signals.deliver()
        elif perf_counter() > self._due:
            self._write()

    def finish(self, save_model: Callable[[], object] = lambda: None) -> None:
        """The model takes the checkpoint's place. If it cannot be saved, a checkpoint is written instead."""
        try:
            save_model()
        except NetsharpError as error:
            self._write()
            if self.path and self.path.exists():
                error.add_note(f"{self.path} keeps the run; once that is mended, resume it")
            raise
        self._is_finished = True
        if self.path:
            self.path.unlink(missing_ok=True)

    def _write(self) -> None:
        before = perf_counter()
        try:
            if self.path:
                self._write_to(self.path, self._identity(), self._seconds_before + before - self._started)
        except NetsharpError as error:  # the run may yet finish, and the last checkpoint is still whole
            warn(f"no checkpoint was saved this time: {error}")
        usual = max(SECONDS_APART, _WORK_FOR_EACH_WRITE * (perf_counter() - before))
        self._due = perf_counter() + (self._seconds_apart or usual)


class HeldSignals:
    """Holds back Ctrl-C and SIGTERM. A second Ctrl-C acts at once; whoever sends SIGTERM has SIGKILL."""

    def __init__(self, is_wanted: bool) -> None:
        self.held: int | None = None
        self._since = 0.0
        is_able = is_wanted and threading.current_thread() is threading.main_thread()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_able}
        self._usual: dict[int, Any] = {
            number: way for number, way in handlers.items() if way not in (signal.SIG_IGN, None)
        }

    def __enter__(self) -> "HeldSignals":
        for number in self._usual:
            signal.signal(number, self._hold)
        return self

    def __exit__(self, *_: object) -> None:
        for number, way in self._usual.items():
            signal.signal(number, way)
        if self.held:
            signal.raise_signal(self.held)

    def deliver(self) -> None:
        """Lets a held signal have its usual effect. If the program outlives that, the next is held again."""
        number, self.held = self.held, None
        if number:
            signal.signal(number, self._usual[number])
            signal.raise_signal(number)
            signal.signal(number, self._hold)

    def _hold(self, number: int, frame: Any) -> None:
        if not self.held:
            self.held, self._since = number, monotonic()
        elif number == signal.SIGINT and monotonic() - self._since > _SECONDS_OF_ECHO:
            self.held = number
            self.deliver()
