"""Holding back Ctrl-C and SIGTERM until the work is safe."""

import signal
import threading
from time import monotonic
from typing import Any

_SECONDS_OF_ECHO = 0.5
"""A launcher passes on a signal that its whole group of processes has had already."""


class HeldSignals:
    """Only a second Ctrl-C acts at once. Whoever sends SIGTERM has SIGKILL for that."""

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
        """Let a held one have its usual effect. If the program outlives that, the next is held again."""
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
