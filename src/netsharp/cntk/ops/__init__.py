"""CNTK's operations. Each takes variables, arrays or numbers, and an optional `name`."""

# ruff: noqa: F401, F403
# mypy: implicit-reexport

from netsharp.cntk.core.functions import alias, combine
from netsharp.cntk.ops import functions, sequence
from netsharp.cntk.ops.elementwise import *
from netsharp.cntk.ops.functions import *
from netsharp.cntk.ops.images import *
from netsharp.cntk.ops.products import *
from netsharp.cntk.ops.reductions import *
from netsharp.cntk.ops.rnn_stack import *
from netsharp.cntk.ops.sequence import to_sequence, to_sequence_like
from netsharp.cntk.ops.shapes import *
from netsharp.cntk.ops.stateful import *
from netsharp.cntk.ops.windows import *
from netsharp.cntk.variables import constant, input_variable, parameter, placeholder

input = input_variable
