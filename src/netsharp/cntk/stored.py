"""Moved."""

from netsharp.cntk.variables import Constant, Parameter, Stored

__all__ = ["Constant", "Parameter", "Stored"]
