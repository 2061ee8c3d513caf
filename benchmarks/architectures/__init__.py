"""Thirty small networks of the kinds that people write in PyTorch, each with its loss and made-up data."""

from benchmarks.architectures import images, sequences, tables
from benchmarks.architectures.parts import Architecture

ARCHITECTURES: dict[str, Architecture] = tables.ARCHITECTURES | images.ARCHITECTURES | sequences.ARCHITECTURES
