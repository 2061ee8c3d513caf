"""Layers that are whole parts of a model."""

from netsharp.cntk.layers.models.attention import AttentionModel

__all__ = ["AttentionModel"]
