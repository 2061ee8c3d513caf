"""Saying where in the user's program a mistake is, and what is not supported."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from netsharp.errors import NetsharpError

NO_SEQUENCES = "netsharp runs feed-forward and convolutional networks, not recurrent ones or sequences"
_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]


def users_line() -> str:
    """The innermost call from outside netsharp, as `file:line`."""
    frame: FrameType = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def refuse(what: str, advice: str = "") -> NoReturn:
    raise NetsharpError(f"{users_line()}: {what} is not supported" + (f"; {advice}" if advice else ""))


def refuse_sequences(what: str) -> NoReturn:
    refuse(what, NO_SEQUENCES)


def recurrent(name: str) -> Callable[..., NoReturn]:
    """It can be imported, as old programs do whether or not they use it."""

    def refused(*arguments: Any, **options: Any) -> NoReturn:
        refuse_sequences(name)

    return refused
