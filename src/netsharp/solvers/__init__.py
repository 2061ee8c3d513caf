"""Solvers for linear models and SVMs. They take arrays of numbers, and know nothing of columns or files."""
