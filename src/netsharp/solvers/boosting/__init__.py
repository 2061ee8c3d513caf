"""Gradient boosting on histograms. Start at `rounds.py`; `bins.py` readies rows, `trees.py` grows a tree."""
