"""Errors that point at the line of the user's program, and refusals of what is not supported."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from netsharp.errors import NetsharpError, Place

NO_SEQUENCES = "netsharp runs feed-forward and convolutional networks, not recurrent ones or sequences"
_PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]


def call_site() -> str:
    """The innermost call from outside netsharp, as `file:line`."""
    frame: FrameType = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_back:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def call_error(message: str, kind: type[NetsharpError] = NetsharpError) -> NetsharpError:
    """An error whose place is the user's call. Its `fault` is the message without that place."""
    return kind(Place(call_site()), ": ", message)


def refuse(what: str, advice: str = "") -> NoReturn:
    raise call_error(f"{what} is not supported" + (f"; {advice}" if advice else ""))


def refuse_sequences(what: str) -> NoReturn:
    refuse(what, NO_SEQUENCES)


def recurrent(name: str) -> Callable[..., NoReturn]:
    """A function that refuses to be called. Programs often import such names without using them."""

    def refused(*arguments: Any, **options: Any) -> NoReturn:
        refuse_sequences(name)

    return refused
