"""A decoder's attention to the steps of an encoder."""

from typing import Any

from netsharp.cntk import ops
from netsharp.cntk.core.functions import Function, layer_of
from netsharp.cntk.default_options import takes_defaults
from netsharp.cntk.errors import call_error
from netsharp.cntk.exports import export_definitions
from netsharp.cntk.initializer import glorot_uniform
from netsharp.cntk.layers.blocks import Stabilizer
from netsharp.cntk.layers.layers import Dense, Label
from netsharp.cntk.layers.sequence import PastValueWindow
from netsharp.cntk.ops import sequence
from netsharp.cntk.variables import Variable, placeholder

_GLOROT = glorot_uniform()


@takes_defaults("init", "go_backwards", "enable_self_stabilization")
def AttentionModel(
    attention_dim: Any,
    attention_span: int | None = None,
    attention_axis: Any = None,
    init: Any = _GLOROT,
    go_backwards: bool = False,
    enable_self_stabilization: bool = True,
    name: str = "",
) -> Function:
    """The layer (encoder's states, decoder's state) -> a weighted mean of the former, by Bahdanau's scores.

    It looks at the whole sequence, or with `attention_span` and `attention_axis` at its last steps.
    """
    if (attention_span is None) != (attention_axis is None):
        raise call_error("give both attention_span and attention_axis, or neither")
    encoded, state = placeholder(name="encoder_hidden_state"), placeholder(name="decoder_hidden_state")

    def stabilized(x: Variable) -> Any:
        return Stabilizer(4, enable_self_stabilization)(x)

    def projected(x: Variable, size: Any) -> Any:
        return Dense(size, None, init, input_rank=1, bias=False)(stabilized(x))

    if attention_span is None:
        present = ops.reshape(sequence.broadcast_as(1, encoded), 1)
        axis, values, present, least = 0, sequence._padded(encoded), sequence._padded(present), -1e30
    else:
        values, present = PastValueWindow(attention_span, attention_axis, go_backwards)(encoded).outputs
        axis, least = attention_axis, -50
    scores = projected(ops.tanh(projected(state, attention_dim) + projected(values, attention_dim)), 1)
    weights = Label("attention_weights")(ops.softmax(scores + (1 - present) * least, axis))
    attended = ops.reduce_sum(weights * values, axis, keepdims=attention_span is not None)
    return layer_of(stabilized(attended), [encoded, state], "AttentionModel", name)


export_definitions(__name__)
