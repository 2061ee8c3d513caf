"""Moved."""

from netsharp.brainscript.builders import BUILDER_KEYS, build, builder_in

__all__ = ["BUILDER_KEYS", "build", "builder_in"]
