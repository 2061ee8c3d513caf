"""Gradient boosting on histograms. `bins.py` readies the rows, `trees.py` grows a tree, `rounds.py` the rest."""
