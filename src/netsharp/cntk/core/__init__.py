"""The machinery under the public API. Each module builds only on those before it.

- `rules.py` has the conventions by which an operation is written in graph nodes.
- `functions.py` has `Operation` and `Function`, and the ways to compose and copy functions.
- `lowering.py` turns a network of functions into one graph.
- `execution.py` feeds data to a compiled graph, and keeps its weights in step with the variables.
- `evaluation.py` gives a function's values and gradients.
"""
