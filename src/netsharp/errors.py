"""The errors that a user can cause. Interfaces show their message without a traceback."""


class NetsharpError(ValueError):
    """A mistake in what the user supplied. The message says where it is and what to do."""


class ShapeError(NetsharpError):
    """An operation was given operands that don't fit it."""
