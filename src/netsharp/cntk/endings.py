"""Moved."""

from netsharp.cntk.core.functions import final_operation, is_identity

ending = final_operation
only_renames = is_identity
__all__ = ["ending", "only_renames"]
