"""Moved."""

from netsharp.cntk.core.functions import as_variables

__all__ = ["as_variables"]
