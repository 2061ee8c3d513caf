"""CNTK's operations. Each takes variables, arrays or numbers, and an optional `name`."""

# ruff: noqa: F403
# Each module lists its own public names.

from netsharp.cntk.core.functions import alias as alias
from netsharp.cntk.core.functions import combine as combine
from netsharp.cntk.errors import recurrent as _recurrent
from netsharp.cntk.ops import functions as functions
from netsharp.cntk.ops import sequence as sequence
from netsharp.cntk.ops.elementwise import *
from netsharp.cntk.ops.functions import *
from netsharp.cntk.ops.products import *
from netsharp.cntk.ops.reductions import *
from netsharp.cntk.ops.shapes import *
from netsharp.cntk.ops.shapes import subscript as subscript
from netsharp.cntk.ops.stateful import *
from netsharp.cntk.ops.windows import *
from netsharp.cntk.variables import constant as constant
from netsharp.cntk.variables import input_variable as input_variable
from netsharp.cntk.variables import parameter as parameter
from netsharp.cntk.variables import placeholder as placeholder

input = input_variable
optimized_rnnstack = _recurrent("optimized_rnnstack")
to_sequence = _recurrent("to_sequence")
