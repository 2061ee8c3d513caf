"""Front ends: each turns a description of a network into a graph."""
