"""Moved."""

from netsharp.cntk.conversion import Conventions, as_model

__all__ = ["Conventions", "as_model"]
