"""netsharp compiles neural networks to machine code."""

__version__ = "0.1.0"
