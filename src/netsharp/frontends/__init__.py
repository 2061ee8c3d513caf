"""The front ends, each of which turns a description of a network into a graph."""
