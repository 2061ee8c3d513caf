"""How large a config may be. Beyond these it is refused before it can exhaust time, memory or the stack."""

from netsharp.frontends.netsharp import limits as _net

MAX_CHARACTERS = 1_000_000  # of all files together, and of what their variables expand to
MAX_FILES = 100
MAX_ACTIONS = 100
MAX_TOKENS = _net.MAX_TOKENS
MAX_NESTING = 100  # of brackets, and of variables within variables
MAX_DEPTH = 2_000  # of expressions and calls that wait for each other
MAX_STEPS = 300_000
MAX_ITEMS = 100_000  # in a list or an array
MAX_OPERATIONS = 5_000
MAX_DIMENSIONS = _net.MAX_DIMENSIONS
MAX_NODE_VALUES = _net.MAX_NODES  # for one sample
MAX_WEIGHTS = _net.MAX_WEIGHTS
MAX_MINIBATCH_VALUES = 1_000_000_000  # in one node
MAX_DELAY = 1_000  # in steps
MAX_EPOCHS = 1_000_000
MAX_EPOCH_SAMPLES = 1_000_000_000
