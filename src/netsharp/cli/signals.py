"""Every request to stop unwinds a command as Ctrl-C does, so that it saves its work and tidies up.

SIGTERM stands for them all: a terminal that closes, and on Windows Ctrl-Break, are passed on as that.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

TERMINATED = 128 + signal.SIGTERM
SECONDS_TO_STOP = 10
_CTRL_C_EVENT = 0


@contextmanager
def unwinding_when_stopped() -> Iterator[None]:
    """Handle the requests to stop. A signal that is ignored, as under nohup, or already handled stays so."""
    handlers = {signal.SIGTERM: _unwind}
    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        if sys.platform == "win32":
            stack.enter_context(_hearing_the_console())
        else:
            handlers[signal.SIGHUP] = lambda *_: signal.raise_signal(signal.SIGTERM)
        for number, handler in handlers.items():
            if is_main_thread and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, handler)
                stack.callback(_give_back, number, handler)
        yield


def _give_back(number: int, handler: object) -> None:
    if signal.getsignal(number) is handler:  # a command may have chosen another for its last moments
        signal.signal(number, signal.SIG_DFL)


def stop_main_thread() -> NoReturn:
    """Stop the command from another thread. The process ends soon whether or not the main one unwinds."""
    signal.raise_signal(signal.SIGTERM)  # on Windows, os.kill would end the process on the spot
    time.sleep(SECONDS_TO_STOP)
    os._exit(TERMINATED)


def _unwind(*_: object) -> None:
    # `timeout`, systemd and torchrun can deliver one twice, and the second must not cut the tidying short.
    if not isinstance(sys.exception(), SystemExit | KeyboardInterrupt):
        sys.exit(TERMINATED)


def _on_console_event(event: int) -> bool:
    """Windows calls this on a new thread, and if the console is closing, ends the process when it returns."""
    if event != _CTRL_C_EVENT:
        stop_main_thread()
    return False  # Python's own handler is next


if sys.platform == "win32":
    import ctypes

    _HANDLER = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint32)(_on_console_event)

    @contextmanager
    def _hearing_the_console() -> Iterator[None]:
        ctypes.windll.kernel32.SetConsoleCtrlHandler(_HANDLER, True)
        try:
            yield
        finally:
            ctypes.windll.kernel32.SetConsoleCtrlHandler(_HANDLER, False)
