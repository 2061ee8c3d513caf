"""Moved."""

from netsharp.cntk.errors import call_site, refuse

users_line = call_site
__all__ = ["refuse", "users_line"]
