"""The machinery under the public API. Each module builds only on those before it.

- `rules.py` has the conventions by which an operation is written in graph nodes.
- `sparse.py` has sparse samples, and turns their products into lookups.
- `sequences.py` has padded sequences, and maps a rule over their steps.
- `recurrence.py` finds the loops in a network.
- `functions.py` has `Operation` and `Function`, and the ways to compose and copy functions.
- `lowering.py` turns a network of functions into one graph.
- `values.py` has the forms in which users pass sequences.
- `sizes.py` chooses the lengths that sequences are padded to.
- `feeder.py` checks and converts the data for a function's inputs.
- `execution.py` compiles a graph, runs it, and keeps its weights in step with the variables.
- `evaluation.py` gives a function's values and gradients.
"""

from netsharp.cntk.core.values import Value as Value  # CNTK has it here
