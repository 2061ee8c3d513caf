"""The limits on a script's size, which refuse it before it can exhaust time, memory or the stack."""

MAX_CHARACTERS = 256_000_000
MAX_TOKENS = 100_000  # a run of plain numbers in a tuple is one token for every few thousand
MAX_NAME_LENGTH = 255
MAX_NESTING = 20  # evaluating one level can take 30 of the 1,000 stack frames that Python allows
MAX_LAYERS = 1_000
MAX_BUNDLES = 5_000
MAX_SHARED_ITEMS = 5_000
MAX_DIMENSIONS = 16
MAX_NODES = 50_000_000  # in one layer
MAX_WEIGHTS = 250_000_000  # with biases; a shared weight counts at each use
MAX_EDGES = 100_000_000_000  # the cells of all windows; the largest image networks have a fifth of this
MAX_PAIRS = 500_000_000  # that all filters test
MAX_FILTER_STEPS = 10_000_000_000  # pairs times the terms of their conditions
INTEGERS = range(-(2**63), 2**63)
