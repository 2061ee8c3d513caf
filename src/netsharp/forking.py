"""Keeping a forked child from waiting for ever on threads that only its parent has, such as Polars'.

`import netsharp` loads this to hear of every fork. So slow imports wait until they are used.
"""

import functools
import os
import pickle
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from netsharp.errors import NetsharpError

if TYPE_CHECKING:
    from subprocess import Popen

    from numpy.typing import NDArray

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_FLAGS, _FORKED_WITHOUT_EXEC = 6, 0x40


class cached_property(functools.cached_property[Result]):
    """A cached property without Python 3.11's lock for the whole class, which a fork can leave closed."""

    def __init__(self, function: Callable[[Any], Result]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class Helper:
    """A new interpreter that makes calls for this process, and ends when this one does."""

    def __init__(self) -> None:
        self._process: Popen[bytes] | None = None
        self._lock = threading.Lock()

    def call(self, request: tuple[Any, ...]) -> Any:
        """Call a function, given with its arguments and its keywords."""
        with _in_transit():
            message = pickle.dumps((os.path.realpath(os.curdir), *request))
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = _started()
            try:
                error, result = _exchange(self._process, message)
            except BaseException:  # an interrupted call would leave its answer in the pipe
                self.close()
                raise
        if error:
            raise error
        return result

    def interrupt(self) -> None:
        """End the process, from any thread. The next call starts another."""
        if self._process:
            self._process.kill()

    def close(self) -> None:
        """End the process and wait for it, while no call is under way."""
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()


_helper: Helper | None = None


def needs_polars(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function run in a helper process after a fork. It and its values must be picklable.

    A generator then gives all its items at once.
    """

    @functools.wraps(function)
    def safely(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        if not _helper:
            return function(*arguments, **options)
        result: Result = _helper.call((safely, arguments, options))
        return result

    return safely


def to_numpy(values: Any, dtype: Any = None) -> "NDArray[Any]":
    """Do as `np.asarray` does, for what it would refuse or hang on too.

    It refuses a PyTorch tensor that has a gradient, is on a GPU or is bfloat16. After a fork, a Polars frame
    would wait for its threads.
    """
    import numpy as np

    torch, polars = sys.modules.get("torch"), sys.modules.get("polars")
    if torch and isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = values.float() if values.dtype == torch.bfloat16 else values
    if _helper and polars and isinstance(values, polars.DataFrame):
        values = _helper.call((np.asarray, (values,), {}))
    return np.asarray(values, dtype)


@contextmanager
def _in_transit() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # pickle passes on whatever an object's own code raises
        raise NetsharpError(
            f"a forked process has another read its tables, and this one can't be sent there ({error}); "
            "pass only the model's columns, as plain text, numbers and dates"
        ) from error


def _exchange(process: "Popen[bytes]", message: bytes) -> Any:
    assert process.stdin and process.stdout
    try:
        pickle.dump(message, process.stdin)  # wrapped, so that one which fails to load is still read whole
        process.stdin.flush()
        return pickle.load(process.stdout)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise ChildProcessError("the process that reads tables for this forked one has ended") from error


def _started() -> "Popen[bytes]":
    """Start the helper in a session of its own, since Ctrl-C is for its caller."""
    from subprocess import PIPE, Popen

    paths = {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    command = [sys.executable, "-P", "-c", f"import {__name__} as it; it._serve()"]
    return Popen(command, stdin=PIPE, stdout=PIPE, env=os.environ | paths, start_new_session=True)


def _serve() -> None:
    import signal
    from queue import SimpleQueue

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions
    requests, answers, waiting = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), SimpleQueue[bytes]()
    for stream in (0, 1):  # what a library prints must not get among the answers
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)

    def listen() -> None:
        try:
            while True:
                waiting.put(pickle.load(requests))
        finally:  # the caller has gone, perhaps in the middle of a long call
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        pickle.dump(_answer(waiting.get()), answers)
        answers.flush()


def _answer(message: bytes) -> tuple[Exception | None, Any]:
    try:
        with _in_transit():
            folder, function, arguments, options = pickle.loads(message)
        with chdir(folder):  # the caller may have moved since this process started
            result = function(*arguments, **options)
            return None, list(result) if isinstance(result, Generator) else result
    except Exception as error:
        return error, None


def _after_fork() -> None:
    global _helper
    _helper = Helper() if "polars" in sys.modules else None


def _was_forked() -> bool:
    """Whether this process was forked before netsharp was imported. Only Linux tells, and usually forks."""
    try:
        with open("/proc/self/stat", "rb") as status:  # noqa: PTH123
            return bool(int(status.read().rpartition(b")")[2].split()[_FLAGS]) & _FORKED_WITHOUT_EXEC)
    except OSError:
        return False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
if "polars" in sys.modules and _was_forked():
    _after_fork()


def fork_safe_lock() -> AbstractContextManager[bool]:
    """Makes a lock that a fork waits for. Forks take newer ones first, so never take one after an older."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
