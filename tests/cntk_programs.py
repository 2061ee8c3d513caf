"""Programs that run under CNTK 2.7 and under netsharp.cntk alike, so this file keeps to Python 3.6.

Run with real CNTK, it records what they give:

    python tests/cntk_programs.py > tests/cntk_api/recorded.json
"""

import contextlib
import io
import json
import re

import numpy as np

INPUTS = {
    "s": (),
    "o": (1,),
    "x": (3,),
    "y": (3,),
    "m": (2, 3),
    "n": (2, 3),
    "plane": (5, 6),
    "im": (2, 5, 6),
    "cube": (2, 3, 4, 3),
}

EXPRESSIONS = """
x + y * 2 - 1 / (y + 3)
m * x + o - s
C.constant([1, 2, 3]) * -abs(x)
C.plus(x, y, m)
C.mean(x, y)
C.element_divide(x, C.floor(y))
C.pow(x, 3)
C.element_max(m, x) + C.element_min(m, 0.3)
C.log_add_exp(m, x)
C.less(x, y) + 2 * C.greater_equal(x, 0) + 4 * C.not_equal(C.floor(x), 0) + x
C.element_and(x, y) + 2 * C.element_or(x, y) + 4 * C.element_xor(x, y) + 8 * C.element_not(x) + x
C.element_select(C.floor(x), m, y)
C.log(C.abs(x)) + C.sqrt(C.abs(y)) + C.reciprocal(x) + C.exp(y) + C.square(x)
C.round(x) + 3 * C.ceil(y) + x
C.sin(x) + C.cos(y) + C.atanh(y / 3)
C.sinh(x) + C.cosh(y)
C.asinh(x)
C.asin(x / 2.1) + C.acos(y / 2.1)
C.atan(x * x * y)
C.sigmoid(x) + C.tanh(y) + C.relu(x) + C.softplus(y, 2) + C.softsign(x)
C.leaky_relu(x) + C.elu(y) + C.selu(x) + C.param_relu(P(3), y)
C.stop_gradient(x) * x + C.ones_like(y)
C.softmax(m)
C.softmax(m, axis=0)
C.softmax(P(2, 3))
C.log_softmax(m)
C.log_softmax(m, axis=0)
C.hardmax(m) + m
C.alias(C.top_k(im, 3).outputs[0])
C.reduce_sum(m)
C.reduce_sum(m, axis=0)
C.reduce_mean(im, axis=[0, 2])
C.reduce_max(m, axis=1, keepdims=False)
C.reduce_min(m, axis=-1)
C.reduce_prod(im, axis=1)
C.reduce_log_sum_exp(m, axis=0)
C.reduce_l1(m, axis=0) + C.reduce_l2(m, axis=0) + C.reduce_sum_square(m, axis=0)
C.reduce_mean(m, axis=C.Axis.all_axes())
C.reduce_mean(m, axis=C.Axis.default_batch_axis())
m - C.reduce_mean(m, axis=C.Axis.default_batch_axis())
C.times(x, P(3, 4))
C.times(x, P(3, 2, 4), output_rank=2)
C.times(m, P(3, 4))
C.times(m, P(2, 3, 4))
C.times(x, y)
C.times(P(4, 2), m)
C.times(m, C.swapaxes(n))
C.times(P(4, 2), P(2, 3))
C.times_transpose(x, y)
C.times_transpose(m, P(4, 3))
C.transpose(im, (1, 2, 0))
C.splice(x, y)
C.splice(x, y, axis=-2)
C.splice(m, x, axis=0)
C.splice(x, P(2))
m[0]
m[..., 1:]
im[1, -3:-1, 2]
x[[0, 2]]
C.slice(im, 2, 1, 6, 2)
C.slice(im, [1, 2], [1, 0], [0, 5], [1, -2])
C.reshape(im, (-1, 5))
C.reshape(im, (30,), 1, 3)
C.flatten(im, 2)
C.squeeze(m[0])
C.expand_dims(m, 0)
C.expand_dims(m, -1)
C.pad(m, [(1, 0), (2, 1)], constant_value=2)
C.pad(m, [(1, 0), (2, 1)], mode=1)
C.pad(m, [(1, 0), (2, 1)], mode=2)
C.gather(P(3, 2), C.floor(C.abs(x)))
C.squared_error(m, n)
C.cross_entropy_with_softmax(x, C.hardmax(y))
C.cross_entropy_with_softmax(m, C.softmax(n, axis=0), axis=0)
C.binary_cross_entropy(C.sigmoid(x), C.greater(y, 0))
C.cosine_distance(m, n)
L.Dense(4, C.tanh)(im)
L.Dense((4, 2), bias=False)(m)
L.Dense(4, map_rank=1)(m)
L.Dense(4, input_rank=2)(im)
L.Embedding(4)(m)
L.Convolution((3, 2), 4)(im)
L.Convolution2D(3, 4, C.relu, pad=True, strides=2)(im)
L.Convolution2D((4, 1), 3, pad=True, strides=(2, 3))(im)
L.Convolution2D((2, 2), 3, pad=(True, False), bias=False)(im)
L.Convolution((3, 3), 4, reduction_rank=0)(plane)
L.Convolution((3, 3))(im)
L.Convolution1D(3, 4, pad=True)(plane)
L.Convolution3D((2, 3, 2), 3, pad=True, strides=(1, 2, 1))(cube)
L.ConvolutionTranspose((3, 3), 3, strides=2)(im)
L.ConvolutionTranspose2D(3, 3, strides=2, pad=True, output_shape=(10, 12))(im)
C.convolution(P(4, 2, 3, 3), im, strides=(2, 2), auto_padding=[False, True])
C.convolution(P(4, 3, 2), plane, reduction_rank=0)
C.convolution(P(1, 3, 1, 1), C.reshape(C.splice(im, im * 2, axis=0), (1, -1), 0, 1))
C.convolution(P(2, 3, 3), im, auto_padding=[False, True, True])
C.convolution(P(3, 3), plane, reduction_rank=0)
C.cosine_distance_with_negative_samples(x, y, 1, 2)
C.cosine_distance_with_negative_samples(x, y, 3, 3)
C.image_scaler(im, 0.5, [1, -2])
C.mean_variance_normalization(im, 0.1)
C.mean_variance_normalization(im, use_stats_across_channels=True, do_variance_scaling=False)
C.depth_to_space(C.reshape(cube, (12, 2, 3)), 2)
C.space_to_depth(C.reshape(cube, (3, 4, 6)), 2)
C.crop_manual(im, im[:, 2:, 3:], 2, 1)
C.fmeasure(C.sigmoid(im), C.abs(im), 2)
(L.Sequential([L.Dense(3), L.Dense(3, name="last")]).last << L.Dense(3))(x)
C.convolution(P(4, 1, 3, 3), im, auto_padding=[False, True, True], groups=2)
L.MaxPooling((2, 2))(im)
L.MaxPooling((3, 3), 2, pad=True)(im)
L.AveragePooling((3, 4), (2, 3), pad=True)(im)
L.AveragePooling((2,), 2)(plane)
L.GlobalMaxPooling()(cube)
L.GlobalAveragePooling()(im)
C.pooling(im, C.MAX_POOLING, (2, 2), (2, 2), ceil_out_dim=True)
C.pooling(im, C.AVG_POOLING, (2, 2), (2, 2), ceil_out_dim=True)
C.pooling(im, C.AVG_POOLING, (3, 3), auto_padding=[False, True, True], include_pad=True)
C.local_response_normalization(C.splice(im, im * 2, axis=0), 1, 1, 0.5, 0.75)
L.LayerNormalization()(m)
L.Sequential([L.Dense(4, C.tanh), (L.Dense(2), L.Dense(3)), C.splice, L.Dense(2)])(x)
L.For(range(2), lambda i: L.Dense(3 + i, C.sigmoid))(x)
L.ResNetBlock(L.Dense(3) >> C.tanh)(x)
(lambda shared: shared(shared(x)))(L.Dense(3, C.tanh))
""".strip().splitlines()

WITHOUT_GRADIENTS = """
C.one_hot(C.floor(C.abs(x)), 4)
C.one_hot(C.floor(C.abs(x)), 4, axis=0)
C.classification_error(x, y)
C.classification_error(m, C.equal(n, C.reduce_max(n, axis=0)), axis=0)
C.classification_error(x, C.hardmax(y), topN=2)
C.argmax(m)
L.MaxUnpooling((2, 2), 2)(C.tanh(L.MaxPooling((2, 2), 2)(im)), im)
C.splice(*C.top_k(im, 2, axis=1).outputs)
L.MaxUnpooling((3, 3), 2, pad=True)(L.MaxPooling((3, 3), 2, pad=True)(im), im)
C.tan(x / 2)
C.argmin(m, axis=0)
C.classification_error(m, C.equal(n, C.reduce_max(n, axis=1)), axis=1)
C.pow(C.abs(x), y) + C.pow(x, C.floor(y))
C.weighted_binary_cross_entropy(C.sigmoid(o), C.greater(o, 1), C.abs(o))
""".strip().splitlines()
"""CNTK has none for these, or wrong ones."""

LEARNERS = """
C.sgd(w, C.learning_parameter_schedule([0.02, 0.01], minibatch_size=2, epoch_size=6))
C.sgd(w, C.learning_rate_schedule([(2, 0.01), (1, 0.002)], C.UnitType.sample, 3))
C.sgd(w, [0.1, 0.02])
C.sgd(w, 0.1, 0.1, 0.5, gradient_clipping_threshold_per_sample=1)
C.sgd(w, 0.1, gradient_clipping_threshold_per_sample=1, gradient_clipping_with_truncation=False)
C.sgd(w, 0.1, minibatch_size=C.IGNORE, l1_regularization_weight=0.1, l2_regularization_weight=0.5)
C.momentum_sgd(w, 0.1, 0.9, minibatch_size=2)
C.momentum_sgd(w, 0.1, C.momentum_schedule([0.5, 0.9], 6), False)
C.momentum_sgd(w, 0.1, C.momentum_as_time_constant_schedule([0, 8], 4))
C.nesterov(w, 0.1, C.momentum_schedule(0.9, minibatch_size=8), l2_regularization_weight=0.1)
C.adagrad(w, 0.01)
C.adagrad(w, 0.1, False, l1_regularization_weight=0.1)
C.adadelta(w, epsilon=0.01)
C.adadelta(w, 0.5, 0.9, 0.01, minibatch_size=C.IGNORE)
C.adam(w, 0.1, 0.9)
C.adam(w, 0.1, 0.9, False, 0.99, epsilon=1)
C.adam(w, 0.1, 0.9, adamax=True, variance_momentum=0.9)
C.adam(w, 0.1, C.momentum_as_time_constant_schedule(10), variance_momentum=0.99, minibatch_size=2)
C.adam(w, 0.1, 0.9, variance_momentum=0.99, minibatch_size=C.IGNORE)
C.adam(w, C.learning_parameter_schedule(0.1, 8), 0.9, variance_momentum=0.99, minibatch_size=C.IGNORE)
C.fsadagrad(w, 0.1, 0.9, variance_momentum=0.99)
C.fsadagrad(w, 0.1, 0.5, False, 0.9, minibatch_size=C.IGNORE)
C.rmsprop(w, 0.01, 0.9, 1.2, 0.7, 10, 0.1)
C.rmsprop(w, 1, 0.9, 1.2, 0.7, 10, 0.001, False)
""".strip().splitlines()

BATCH_NORMS = """
L.BatchNormalization(map_rank=1, disable_regularization=True)
L.BatchNormalization()
L.BatchNormalization(map_rank=1, normalization_time_constant=7, init_scale=2, epsilon=0.1)
L.BatchNormalization(map_rank=1, normalization_time_constant=0)
L.BatchNormalization(map_rank=1, normalization_time_constant=-1)
L.BatchNormalization(map_rank=1, normalization_time_constant=float("inf"))
""".strip().splitlines()

PRINTERS = """
C.logging.ProgressPrinter()
C.logging.ProgressPrinter(0)
C.logging.ProgressPrinter(2, first=1, tag="Training", num_epochs=2, test_freq=1)
C.logging.ProgressPrinter(3, metric_is_pct=False)
""".strip().splitlines()


def numbers(shape, salt):
    """Irregular values from -2 to 2 that need no random generator."""
    places = np.arange(int(np.prod(shape)), dtype=np.float64)
    return (2 * np.sin(salt * 1.7 + 0.3 + places * 2.1 + places**2 * 0.37)).astype(np.float32).reshape(shape)


def digest(array):
    """One number that depends on every value and on its place."""
    return float(np.sum(np.asarray(array, np.float64) * numbers(np.shape(array), 9)))


def expression(C, source):
    """The shapes, the value, and the gradient for each input and parameter."""
    inputs = {name: C.input_variable(shape, needs_gradient=True, name=name) for name, shape in INPUTS.items()}
    z = eval(source, dict(inputs, C=C, L=C.layers, np=np, P=lambda *shape: C.parameter(shape)))
    for salt, parameter in enumerate(z.parameters):
        parameter.value = numbers(parameter.shape, 20 + salt) / 2
    at = {x: numbers((4, *x.shape), sorted(INPUTS).index(x.name)) for x in z.arguments}
    value = z.eval(at) if at else z.eval()
    sources = sorted(z.arguments, key=lambda x: x.name) + list(z.parameters)
    slopes = []
    if source not in WITHOUT_GRADIENTS:
        slopes = (z * C.constant(numbers(z.shape, 5))).grad(at, sources)
        slopes = [slopes[x] for x in sources] if len(sources) > 1 else [slopes]
    shapes = [z.shape, np.shape(value)] + [x.shape for x in z.parameters]
    return {"shapes": [list(shape) for shape in shapes], "numbers": [digest(x) for x in [value, *slopes]]}


def learner(C, source):
    """The averages and the weights, over minibatches of changing size."""
    x, weight = C.input_variable(2), C.parameter(init=np.array([1, -2], np.float32))
    loss = C.square(weight * x - 1)
    trainer = C.Trainer(loss, (loss, C.reduce_sum(weight * x)), [eval(source, {"C": C, "w": [weight]})])
    seen = []
    for step, rows in enumerate([4, 4, 3, 4, 2]):
        trainer.train_minibatch({x: numbers((rows, 2), step)}, is_sweep_end=step == 2)
        seen += [trainer.previous_minibatch_loss_average, trainer.previous_minibatch_evaluation_average]
    return {"numbers": seen[-4:] + weight.value.tolist()}


def batch_norm(C, source):
    x = C.input_variable((2, 3, 2))
    z = eval(source, {"L": C.layers})(x)
    loss = C.squared_error(z, C.constant(numbers(z.shape, 7)))
    trainer = C.Trainer(z, loss, [C.sgd(z.parameters, 0.05)])
    for step, rows in enumerate([4, 3, 5]):
        trainer.train_minibatch({x: numbers((rows, 2, 3, 2), step) + step})
    arrays = [x.value for x in z.parameters + z.constants] + [z.eval({x: numbers((2, 2, 3, 2), 8)})]
    return {
        "shapes": [list(array.shape) for array in arrays],
        "numbers": [trainer.previous_minibatch_loss_average] + [digest(array) for array in arrays],
    }


def printer(C, source):
    x, weight = C.input_variable(1), C.parameter(1, init=1)
    z, data = weight * x, np.array([[1], [2], [3], [4]], np.float32)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        rate = C.learning_parameter_schedule([0.125, 0.25], epoch_size=20)
        trainer = C.Trainer(z, (z, z / 8), [C.momentum_sgd([weight], rate, 0.5)], [eval(source, {"C": C})])
        for _ in range(2):
            for _ in range(4):
                trainer.train_minibatch({x: data})
            trainer.summarize_training_progress()
        for _ in range(2):
            trainer.test_minibatch({x: data})
        trainer.summarize_test_progress()
        C.logging.log_number_of_parameters(z)
    return {"lines": re.sub(r"[\d.]+s \(.*\)", "TIME", printed.getvalue()).splitlines()}


def session(C, source):
    """What a session prints, and what it tells its callback, between minibatches of changing size."""
    x, weight = C.input_variable(1), C.parameter(1, init=1)
    loss, data = C.square(weight * x - 1), np.arange(7, dtype=np.float32).reshape(7, 1) / 8
    criterion = C.combine([loss, loss / 2])

    def told(index, error, samples, minibatches):
        print(index, round(error, 4), samples, minibatches)
        return index < 3

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        frequency = eval(source, {"C": C})
        callbacks = [
            C.logging.ProgressPrinter(),
            C.CrossValidationConfig((data[:5],), frequency, 2, told, criterion=criterion),
            C.TestConfig((data[2:],), criterion=criterion),
        ]
        sizes, learners = C.minibatch_size_schedule([2, 3], 5), [C.sgd([weight], 0.125)]
        criterion.train((data,), sizes, None, None, learners, callbacks, max_epochs=5, epoch_size=4)
    return {"lines": re.sub(r"[\d.]+s \(.*\)", "TIME", printed.getvalue()).splitlines()[1:]}


PROGRAMS = {
    source: program
    for program, sources in [
        (expression, EXPRESSIONS + WITHOUT_GRADIENTS),
        (learner, LEARNERS),
        (batch_norm, BATCH_NORMS),
        (printer, PRINTERS),
        (session, ["6", "None", "(2, C.DataUnit.sweep)", "(1, C.DataUnit.minibatch)"]),
    ]
    for source in sources
}

if __name__ == "__main__":
    import cntk

    entries = []
    for source, program in PROGRAMS.items():
        result = program(cntk, source)
        if "numbers" in result:
            result["numbers"] = [float(format(number, ".7g")) for number in result["numbers"]]
        entries.append(json.dumps(source) + ": " + json.dumps(result))
    print("{\n" + ",\n".join(entries) + "\n}")
