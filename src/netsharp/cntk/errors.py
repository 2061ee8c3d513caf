"""Errors that point at the line of the user's program, and refusals of what is not supported."""

from typing import NoReturn

from netsharp.errors import NetsharpError, Place, users_line


def call_error(message: str, kind: type[NetsharpError] = NetsharpError) -> NetsharpError:
    """An error whose place is the user's call. Its `fault` is the message without that place."""
    return kind(Place(users_line()), ": ", message)


def refuse(what: str, advice: str = "") -> NoReturn:
    raise call_error(f"{what} is not supported" + (f"; {advice}" if advice else ""))
