"""Moved."""

from netsharp.brainscript.commands import plan, read_config

__all__ = ["plan", "read_config"]
