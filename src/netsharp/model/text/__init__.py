"""How a model reads text. Start at `layer.py`, and see docs/text.md."""
