"""Moved."""

from netsharp.cntk.errors import refuse
from netsharp.errors import users_line

__all__ = ["refuse", "users_line"]
