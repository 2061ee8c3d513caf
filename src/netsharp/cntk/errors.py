"""Errors that point at the line of the user's program, and refusals of what is not supported."""

from collections.abc import Callable
from typing import Any, NoReturn

from netsharp.errors import NetsharpError, Place, users_line

NO_SEQUENCES = "netsharp runs feed-forward and convolutional networks, not recurrent ones or sequences"


def call_error(message: str, kind: type[NetsharpError] = NetsharpError) -> NetsharpError:
    """An error whose place is the user's call. Its `fault` is the message without that place."""
    return kind(Place(users_line()), ": ", message)


def refuse(what: str, advice: str = "") -> NoReturn:
    raise call_error(f"{what} is not supported" + (f"; {advice}" if advice else ""))


def refuse_sequences(what: str) -> NoReturn:
    refuse(what, NO_SEQUENCES)


def recurrent(name: str) -> Callable[..., NoReturn]:
    """A function that refuses to be called. Programs often import such names without using them."""

    def refused(*arguments: Any, **options: Any) -> NoReturn:
        refuse_sequences(name)

    return refused
