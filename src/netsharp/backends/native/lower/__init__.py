"""Lowering: the passes that turn a graph into loop nests over buffers."""
