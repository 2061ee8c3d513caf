"""Has CNTK 2.7 save and evaluate models of sequences, so this file keeps to Python 3.6.

PYTHONPATH=tests python -m cntk_files.recording_sequences
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from cntk_files.recording import write_archive
from cntk_programs import numbers

ARCHIVE = Path(__file__).with_name("sequences_by_cntk.zip")
LENGTHS = {"s": (3, 5, 2), "t": (3, 5, 2), "other": (2, 1, 4)}
"""`s` and `t` share an axis, `other` has its own, and `x` is no sequence. A sample has 3 values."""

EXPRESSIONS = """
S.past_value(s) + S.future_value(t, 0.5, 2)
S.past_value(s, P(3), 3)
S.past_value(s, x)
L.Recurrence(L.LSTM(2))(s)
L.Recurrence(L.LSTM(2, 4, use_peepholes=True, enable_self_stabilization=True), go_backwards=True)(s)
L.Recurrence(L.GRU(2), initial_state=0.1)(s)
L.Recurrence(L.RNNStep(2))(L.Recurrence(L.RNNStep(4), go_backwards=True)(L.BatchNormalization()(s)))
L.Dense(3, C.softmax)(L.Fold(L.LSTM(2))(L.Embedding(4)(s)))
L.Fold(C.plus)(s) + x
L.RecurrenceFrom(L.GRU(3))(L.Fold(L.GRU(3), go_backwards=True)(other), s)
L.Delay(-1)(s) * L.Delay(2, 1)(t)
by_hand(s)
S.first(s) * S.last(other)
S.is_first(s) + 2 * S.is_last(s)
S.slice(s, 1, 0) + S.slice(t, 1, 0)
S.slice(s, -2, 0)
S.slice(s, 0, -1)
S.reduce_sum(s) + S.reduce_max(other)
S.softmax(s)
S.broadcast_as(x, s) * s
S.broadcast_as(S.last(other), s) + t
S.gather(s, C.greater(C.reduce_sum(t), 0) + S.is_last(t) * C.less_equal(C.reduce_sum(t), 0))
S.scatter(S.slice(s, 0, 1), S.is_last(s))
S.where(S.is_last(s))
C.reconcile_dynamic_axes(x, s) + t
C.reduce_max(S.unpack(s, -9, no_mask_output=True), 0)
C.reduce_sum(S.unpack(s, 0).outputs[1])
S.last(C.to_sequence(C.splice(C.reshape(x, (1, 3)), C.reshape(x * 2, (1, 3)), axis=0)))
C.to_sequence_like(S.unpack(s, 0, no_mask_output=True) * 2, t)
C.times_transpose(s, t) + S.reduce_sum(C.times(s[0], t))
L.PastValueWindow(2, -2)(s)[0]
L.AttentionModel(2)(other, s)
C.optimized_rnnstack(s, W(), 2, 1)
C.optimized_rnnstack(s, W(), 2, 2, bidirectional=True)
C.optimized_rnnstack(s, W(), 2, 2, recurrent_op="rnnReLU")
C.optimized_rnnstack(s, W(), 2, 1, bidirectional=True, recurrent_op="rnnTanh")
""".strip().splitlines()


def data_for(x):
    if x.name == "x":
        return numbers((3, 3), 1)
    salt = 10 * sorted(LENGTHS).index(x.name)
    return [numbers((length, 3), salt + length) for length in LENGTHS[x.name]]


def names(C):
    def by_hand(x):
        """A loop as C# programs tie it."""
        before = C.placeholder(2, x.dynamic_axes)
        h = C.tanh(C.times(x, C.parameter((3, 2))) + C.times(before, C.parameter((2, 2))))
        return h.replace_placeholders({before: C.sequence.past_value(h).output})

    s, t = (C.sequence.input_variable(3, name=name) for name in "st")
    other = C.sequence.input_variable(3, sequence_axis=C.Axis("other"), name="other")
    makers = {"P": lambda *shape: C.parameter(shape), "W": lambda: C.parameter((C.InferredDimension, 2))}
    return dict(locals(), x=C.input_variable(3, name="x"), L=C.layers, S=C.sequence, **makers)


def record(C, source, path):
    z = C.combine(eval(source, names(C)))
    statistics = [x for x in z.constants if x.name.startswith("aggregate")]
    for salt, x in enumerate(list(z.parameters) + statistics):
        x.value = np.asarray(numbers(x.shape, 20 + salt) ** (2 if x in statistics else 1) / 2, np.float32)
    z.save(path)
    result = {"v2": Path(path).read_bytes()}
    # cuDNN's operation runs only on a GPU, but CNTK can write it out as layers.
    runs = C.misc.convert_optimized_rnnstack(C.load_model(path)) if "rnnstack" in source else z
    rows = runs.eval({x: data_for(x) for x in runs.arguments})
    result["rows"] = [[float(format(number, ".7g")) for number in np.ravel(row)] for row in rows]
    result["is_sequence"] = len(z.dynamic_axes) > 1
    try:
        C.debugging.save_as_legacy_model(z, path)
        result["v1"] = Path(path).read_bytes()
    except (RuntimeError, ValueError) as error:
        print("only v2:", source, str(error)[:100], file=sys.stderr)
    return result


if __name__ == "__main__":
    import cntk
    import cntk.misc

    with tempfile.TemporaryDirectory() as folder:
        write_archive(ARCHIVE, {source: record(cntk, source, folder + "/model") for source in EXPRESSIONS})
