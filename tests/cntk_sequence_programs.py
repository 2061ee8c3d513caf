"""Programs on sequences that run under CNTK 2.7 and under netsharp.cntk alike, so this keeps to Python 3.6.

Run with real CNTK, it records what they give:

    python tests/cntk_sequence_programs.py > tests/cntk_api/recorded_sequences.json
"""

import json
import zlib
from pathlib import Path

import numpy as np
import scipy.sparse
from cntk_programs import digest, numbers

EXPRESSIONS = """
x * b + y
C.exp(100 - far)
C.softmax(m, axis=0) + C.reduce_max(m, axis=1)
C.reduce_mean(x * y, axis=C.Axis.all_axes())
C.reduce_max(-C.abs(x), axis=C.Axis.all_axes())
S.first(x) + 2 * S.last(y)
S.slice(x, 1, 0) * S.slice(y, 0, -1)
S.slice(x, 0, 3)
S.slice(x, -3, 0)
S.slice(x, -2, -1) + S.slice(y, 1, 2)
x * S.is_first(x) + y * S.is_last(x)
S.past_value(x) + S.future_value(y, 0.5, 2)
S.past_value(x, b, 3) + S.delay(y, P(3), -1)
S.past_value(x, other) + S.future_value(y, other)
S.reduce_sum(x) * S.reduce_max(y)
S.softmax(x)
S.broadcast_as(S.last(other), x) * x
S.gather(x, chosen)
S.where(chosen) * S.gather(y, chosen)
S.scatter(S.gather(x, chosen) * 2, chosen)
S.scatter(b, S.is_last(x)) + x
C.softmax(S.unpack(x, 0.5).outputs[0], axis=0)
C.times(S.unpack(x, 0, True), P(3, 2)) * C.reshape(S.unpack(x, 0).outputs[1], 1, 1)
C.to_sequence_like(S.unpack(x, 0, True), y) * y
S.reduce_sum(C.to_sequence(C.splice(b, b * b, axis=-2), S.first(chosen) + 1))
L.Embedding(4)(word)
L.Dense(2)(bag) * 2
C.cross_entropy_with_softmax(L.Dense(40)(x), word)
L.Embedding(4)(S.slice(word, 1, 0))
L.LayerNormalization()(x)
L.Stabilizer()(x)
L.Delay(2, 0.5)(x)
C.splice(*L.PastValueWindow(3, axis=-2)(x).outputs)
L.Convolution(3, 2, sequential=True, pad=True)(x)
L.Convolution(2, 2, sequential=True)(x)
L.Convolution((2, 2), 2, sequential=True, pad=(True, False), reduction_rank=1)(m)
L.Convolution((3, 2), 2, sequential=True, pad=True, reduction_rank=0)(x)
L.Recurrence(C.plus)(x)
L.Recurrence(C.element_max, go_backwards=True, initial_state=-1)(x)
L.Recurrence(L.RNNStep(2))(x)
L.Recurrence(L.GRU(4), go_backwards=True)(x)
L.Recurrence(L.GRU(2, enable_self_stabilization=True), initial_state=P(2))(x)
L.Recurrence(L.LSTM(4))(x)
L.Recurrence(L.LSTM(2, 4, use_peepholes=True, enable_self_stabilization=True), initial_state=0.1)(x)
C.splice(*L.Fold(L.LSTM(2, activation=C.softsign), True, return_full_state=True)(x).outputs)
L.Sequential([L.Embedding(3), (L.Recurrence(L.GRU(2)), L.Recurrence(L.GRU(3), True)), C.splice])(word)
L.Sequential([L.Fold(L.LSTM(2), return_full_state=True), (C.exp, L.Dense(3)), C.splice])(x)
L.SequentialClique([L.Dense(3), L.Recurrence(L.GRU(3)), L.Dense(3)])(x)
L.BatchNormalization()(x)
L.Recurrence(lambda h, x: h + C.log(x) + 1 / x)(far)
L.For(range(2), lambda i: L.Recurrence(L.LSTM(2 + i)))(x)
L.RecurrenceFrom(L.LSTM(3))(*L.Fold(L.LSTM(3), return_full_state=True)(other).outputs + (x,))
(lambda dense: L.Recurrence(lambda h, x: dense(C.splice(h, x))))(L.Dense(3, C.tanh))(x)
declared(x, 2)
replaced(x)
attending(L.AttentionModel(4))
attending(L.AttentionModel(4, 3, -3))
L.UnfoldFrom(L.Dense(3, C.tanh))(b, x)
L.UnfoldFrom(lambda h: (h * 2, h + 0.7), lambda y: C.greater(C.reduce_max(y), 4), 1.5)(b, x)
""".strip().splitlines()

TRAININGS = """
C.sgd(w, 0.1); L.Recurrence(L.LSTM(3)); each
C.momentum_sgd(w, per_sample(0.02), C.momentum_as_time_constant_schedule(20)); L.Recurrence(L.GRU(3)); each
C.adam(w, 0.05, 0.9, True, 0.99, gradient_clipping_threshold_per_sample=0.1); L.Fold(L.LSTM(3)); whole
C.sgd(w, C.learning_parameter_schedule([0.1, 0.02], 4, 12)); L.Recurrence(L.RNNStep(3)); summed
C.sgd(w, 0.1); L.Recurrence(L.GRU(3)); shifted
""".strip().splitlines()

CONTINUED = """
L.Recurrence(L.LSTM(3), initial_state=0.1)
L.Delay(2, 0.5) >> L.Recurrence(L.GRU(3))
""".strip().splitlines()

READINGS = ["4; each", "7; whole"]

LENGTHS, OTHER_LENGTHS = [5, 2, 3], [2, 4, 1]


def sequences(lengths, shape, salt):
    return [numbers((length, *shape), salt + at) for at, length in enumerate(lengths)]


def words(lengths, salt, count=1):
    """Sparse sequences whose samples have up to `count` entries of 40."""
    ranks = [np.argsort(np.argsort(rows)) for rows in sequences(lengths, (40,), salt)]
    return [scipy.sparse.csr_matrix((r < count) * (1.0 + r), dtype=np.float32) for r in ranks]


def set_weights(function):
    """The values depend on the name and the shape, and not on the order."""
    for weights in function.parameters:
        weights.value = np.array(
            0.4 * numbers(weights.shape, zlib.crc32(weights.name.encode()) % 50), np.float32
        )


def digests(values):
    return [digest(value) for value in values] if isinstance(values, list) else [digest(values)]


def built(C, source):
    """The expression's function, and the data for its inputs."""
    S, L = C.sequence, C.layers
    given = {
        "x": (S.input_variable(3, needs_gradient=True), sequences(LENGTHS, (3,), 0)),
        "y": (S.input_variable(3, needs_gradient=True), sequences(LENGTHS, (3,), 5)),
        "m": (S.input_variable((2, 3), needs_gradient=True), sequences(LENGTHS, (2, 3), 9)),
        "far": (S.input_variable(1, needs_gradient=True), [100 + x for x in sequences(LENGTHS, (1,), 2)]),
        "b": (C.input_variable(3, needs_gradient=True), numbers((3, 3), 4)),
        "word": (S.input_variable(40, is_sparse=True), words(LENGTHS, 0)),
        "bag": (S.input_variable(40, is_sparse=True), words(LENGTHS, 3, 3)),
        "chosen": (S.input_variable(()), [np.float32(x) for x in ([0, 1, 1, 0, 1], [1, 0], [0, 0, 1])]),
        "other": (
            S.input_variable(3, needs_gradient=True, sequence_axis=C.Axis("other")),
            sequences(OTHER_LENGTHS, (3,), 7),
        ),
    }
    names = {name: pair[0] for name, pair in given.items()}

    def P(*shape):
        return C.parameter(init=numbers(shape, 3) / 2, name="P")

    def declared(x, steps):
        later = L.ForwardDeclaration()
        h = C.tanh(x + C.times(S.past_value(later, time_step=steps), P(3, 3)))
        later.resolve_to(h)
        return h

    def replaced(x):
        dh, dc = (C.placeholder(3, x.dynamic_axes) for _ in range(2))
        c = C.sigmoid(x) * dc + dh
        h = C.tanh(c + x)
        h.replace_placeholders({dh: S.future_value(h).output, dc: S.future_value(c).output})
        return h * c

    def attending(attention):
        cell = L.GRU(3)

        @C.Function
        def decode(encoded, x):
            @C.Function
            def step(h, x):
                return cell(h, C.splice(x, attention(encoded, h)))

            return L.Recurrence(step)(x)

        return decode(names["other"], names["x"])

    helpers = {"C": C, "S": S, "L": L, "P": P, "declared": declared, "replaced": replaced}
    z = eval(source, dict(names, attending=attending, **helpers))
    set_weights(z)
    return z, {x: data for x, data in given.values() if x in z.arguments}


def results(C, z, data):
    """The values. Then for a sum of them, the inputs' gradients, or the values after a step down it."""
    found, total = digests(z.eval(data)), C.sin(z)
    sources = [x for x in z.arguments if x.needs_gradient]
    if z.parameters:
        C.Trainer(None, total, [C.sgd(z.parameters, 0.1)]).train_minibatch(data)
        return found + digests(z.eval(data))
    slopes = total.grad(data, sources)
    slopes = slopes if isinstance(slopes, dict) else {sources[0]: slopes}
    return found + [number for x in data if x in slopes for number in digests(slopes[x])]


def expression(C, source):
    z, data = built(C, source)
    shapes = [list(z.shape), len(z.dynamic_axes), sorted([x.name, list(x.shape)] for x in z.parameters)]
    return {"shapes": shapes, "numbers": results(C, z, data)}


def training(C, source):
    """Four steps and a test. The labels are for `each` step, or for the `whole` sequence."""
    learner, layer, kind = source.split("; ")
    is_sparse = "sgd" in learner  # on a processor, CNTK's other learners need dense gradients
    x, L = C.sequence.input_variable(40, is_sparse=is_sparse), C.layers
    y = C.input_variable(2) if kind == "whole" else C.sequence.input_variable(2)
    z = L.Sequential([L.Embedding(3), eval(layer, {"L": L}), L.Dense(2)])(x)
    set_weights(z)
    pair = (C.sequence.slice(z, 0, -1), C.sequence.slice(y, 1, 0)) if kind == "shifted" else (z, y)
    loss, metric = C.cross_entropy_with_softmax(*pair), C.classification_error(*pair)
    if kind == "summed":
        loss, metric = (C.reduce_sum(each, C.Axis.all_axes()) for each in (loss, metric))
    names = {"C": C, "w": z.parameters, "per_sample": C.learning_parameter_schedule_per_sample}
    trainer, found = C.Trainer(z, (loss, metric), [eval(learner, names)]), []
    for step, lengths in enumerate([[5, 2, 3], [4, 4], [19, 2], [2, 6, 3], [3, 7]]):
        hot = [np.float32(x == x.max(1, keepdims=True)) for x in sequences(lengths, (2,), step)]
        text = [rows if is_sparse else rows.toarray() for rows in words(lengths, step)]
        data = {x: text, y: np.array([rows[0] for rows in hot]) if kind == "whole" else hot}
        if step < 4:
            trainer.train_minibatch(data)
            found += [trainer.previous_minibatch_loss_average, trainer.previous_minibatch_evaluation_average]
    found += [trainer.total_number_of_samples_seen, trainer.test_minibatch(data)]
    return {"numbers": found + digests(z.eval({x: data[x]}))}


def continued(C, source):
    """Evaluation and training, in which some sequences go on from the minibatch before."""
    x, found = C.sequence.input_variable(3), []
    z = eval(source, {"L": C.layers})(x)
    set_weights(z)
    trainer = C.Trainer(z, C.squared_error(z, x), [C.sgd(z.parameters, 0.1)])
    minibatches = [([3, 3], [True, True]), ([4, 4], [False, True]), ([20, 20], [False, False])]
    for salt, (lengths, starts) in enumerate(minibatches):
        found += digests(z.eval(({x: sequences(lengths, (3,), salt)}, starts)))
    for salt, (lengths, starts) in enumerate(minibatches):
        trainer.train_minibatch(({x: sequences(lengths, (3,), salt)}, starts))
        found.append(trainer.previous_minibatch_loss_average)
    return {"numbers": found}


def reading(C, source):
    """A session on sequences from the Text Format, in minibatches of so many steps."""
    size, kind = source.split("; ")
    with Path("sequences.ctf").open("w", encoding="utf-8") as file:
        for key, length in enumerate([3, 1, 6, 2, 2, 5, 1]):
            for step in range(length):
                label = " |y " + str(step * key % 2) + ":1" if kind == "each" or not step else ""
                file.write(str(key) + " |x " + str((7 * key + step) % 40) + ":1" + label + "\n")

    def opened():
        streams = C.io.StreamDefs(x=C.io.StreamDef("x", 40, True), y=C.io.StreamDef("y", 2, True))
        deserializer = C.io.CTFDeserializer("sequences.ctf", streams)
        return C.io.MinibatchSource(deserializer, max_sweeps=2, randomize=False)

    x, L = C.sequence.input_variable(40, is_sparse=True), C.layers
    y = (C.sequence if kind == "each" else C).input_variable(2, is_sparse=True)
    z = L.Sequential([L.Embedding(3), (L.Recurrence if kind == "each" else L.Fold)(L.GRU(2))])(x)
    set_weights(z)
    loss, found, data = C.cross_entropy_with_softmax(z, y), [], opened()
    for minibatch in iter(lambda: data.next_minibatch(int(size), {x: data["x"], y: data["y"]}), {}):
        found += [minibatch[x].num_sequences, minibatch[x].num_samples, minibatch[y].num_samples]
    trainer, data = C.Trainer(z, (loss, loss), [C.sgd(z.parameters, 0.5)]), opened()
    C.training_session(trainer, data, int(size), {x: data["x"], y: data["y"]}).train()
    return {"numbers": [*found, trainer.total_number_of_samples_seen, *digests(z.eval(words(LENGTHS, 0)))]}


KINDS = {expression: EXPRESSIONS, training: TRAININGS, continued: CONTINUED, reading: READINGS}
PROGRAMS = {source: program for program, sources in KINDS.items() for source in sources}

if __name__ == "__main__":
    import os
    import tempfile

    import cntk

    os.chdir(tempfile.mkdtemp())
    entries = []
    for source, program in PROGRAMS.items():
        result = program(cntk, source)
        result["numbers"] = [float(format(number, ".7g")) for number in result["numbers"]]
        entries.append(json.dumps(source) + ": " + json.dumps(result))
    print("{\n" + ",\n".join(entries) + "\n}")
