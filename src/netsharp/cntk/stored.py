"""Moved."""

from netsharp.cntk.variables import Constant, Parameter, Stored, temporary_shapes

forgetting_shapes = temporary_shapes
__all__ = ["Constant", "Parameter", "Stored", "forgetting_shapes"]
