"""Training steps of random networks, as cases for `assert_native_matches_reference`."""

import numpy as np
from random_graphs import LOSSES, SIZES, Case, pick, well_conditioned

from netsharp import graph as g
from netsharp.graph.modes import tracking
from netsharp.graph.normalisation import NormaliseByBatch
from netsharp.graph.windows import kernels
from netsharp.nn.attention import attend, join_heads, split_heads
from netsharp.nn.normalisation import layer_norm
from netsharp.nn.tensors import Tensor
from netsharp.nn.tracing import Tracer
from netsharp.nn.update_rules import SGD, AdamW
from netsharp.training import step

# With the usual tiny epsilon, AdamW turns a gradient that is only rounding error into a full step.
OPTIMISERS = (SGD(), SGD(momentum=0.9), AdamW(epsilon=0.01, weight_decay=0.1))


def dense(x, name, width, state, rng):
    """A layer whose weights are added to `state` on first use."""
    shape = (x.shape[-1], width)
    state.setdefault(f"{name}/weight", rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32))
    state.setdefault(f"{name}/bias", rng.normal(0, 0.2, width).astype(np.float32))
    return x @ g.parameter(f"{name}/weight", shape) + g.parameter(f"{name}/bias", (width,))


def batch_norm(x, scale, shift, running):
    """Normalises over the axes where `scale` has size 1. Training moves the running moments a tenth."""
    axes = tuple(axis for axis, size in enumerate(scale.shape) if size == 1)
    moments = g.batch_moments(x, axes)
    moved = {old: old + 0.1 * (new - old) for old, new in zip(running, moments, strict=True)}
    training = tracking(NormaliseByBatch(axes, 1e-5)(x, scale, shift), moved)
    return g.when_training(training, g.normalise(x, *running, scale, shift))


def labelled_rows(rng, rows, features, classes, density=1.0):
    x = rng.uniform(-1, 1, (rows, features)) * (rng.random((rows, features)) < density)
    labels = (x @ rng.normal(size=(features, classes))).argmax(1)
    return {"x": x.astype(np.float32), "label": labels.astype(np.int32)}


def row_losses(loss, logits):
    return loss(logits, g.one_hot(g.batch_input("label", (), "int32"), logits.shape[1]))


def shuffled_epochs(rng, rows, epochs):
    return np.concatenate([rng.permutation(rows) for _ in range(epochs)])


def random_convolutional(number):
    return well_conditioned(lambda rng: _convolutional_case(rng, number), number)


def _convolutional_case(rng, number):
    """Two convolutions, each perhaps normalised and pooled, in one or two dimensions."""
    shape = (pick(rng, [1, 3]), *pick(rng, [(40,), (12, 12), (11, 14)]))
    rank, features, state = len(shape) - 1, int(np.prod(shape)), {}
    values = g.reshape(g.batch_input("x", (features,)), (g.BATCH, *shape))
    for layer in range(2):
        maps, kernel = pick(rng, [5, 16, 20, 32]), pick(rng, [2, 3])
        filters = (maps, values.shape[1], *[kernel] * rank)
        state[f"{layer}/filters"] = rng.normal(0, np.prod(filters[1:]) ** -0.5, filters).astype(np.float32)
        slides = [g.Slide.over(size, kernel, 1, pick(rng, [0, 1, 1])) for size in values.shape[2:]]
        values = g.convolve(values, g.parameter(f"{layer}/filters", filters), slides)
        each_map = (1, maps, *[1] * rank)
        bias = g.parameter(f"{layer}/bias", each_map)
        if pick(rng, [False, False, True]):
            state[f"{layer}/scale"] = np.ones(each_map, np.float32)
            running = g.state(f"{layer}/mean", each_map), g.state(f"{layer}/variance", each_map)
            values = batch_norm(values, g.parameter(f"{layer}/scale", each_map), bias, running)
        values = g.tanh(values + bias)
        if window := pick(rng, [(2, 2), (2, 2), (3, 2), (3, 3), None]):
            slides = [g.Slide.over(size, min(size, window[0]), window[1]) for size in values.shape[2:]]
            values = g.max_pool(values, slides)
    return _classifying(values, features, state, OPTIMISERS[number % 3], (1, 3, 4, 5)[number % 4], rng)


def random_grouped(number):
    return well_conditioned(_grouped_case, number)


def _grouped_case(rng):
    """A convolution with groups, strides and dilation, whose images have a gradient too."""
    groups, channels, maps = pick(rng, [1, 2, 2, 9]), pick(rng, [1, 3, 10]), pick(rng, [1, 4, 10, 17])
    sizes = [pick(rng, [1, 3, 4, 7, 10]) for _ in range(pick(rng, [1, 2]))]
    slides = []
    for size in sizes:
        kernel, dilation = pick(rng, [(k, d) for k in (1, 2, 3) for d in (1, 1, 2) if (k - 1) * d < size])
        padding = pick(rng, [0, 0, min(1, kernel - 1)])
        slides.append(g.Slide.over(size, kernel, pick(rng, [1, 2, 3]), padding, dilation))
    features, filters = groups * channels * int(np.prod(sizes)), (groups, maps, channels, *kernels(slides))
    state = {"gain": np.ones(features, np.float32), "filters": rng.normal(0, 0.3, filters).astype(np.float32)}
    images = g.batch_input("x", (features,)) * g.parameter("gain", (features,))
    images = g.reshape(images, (g.BATCH, groups, channels, *sizes))
    values = g.tanh(g.convolve_groups(images, g.parameter("filters", filters), slides))
    if pick(rng, [False, True]):
        values = g.max_pool(values, [g.Slide.over(size, min(size, 2), 2) for size in values.shape[3:]])
    return _classifying(values, features, state, SGD(), pick(rng, [1, 2, 5, 19]), rng)


def random_transformer(number):
    return well_conditioned(lambda rng: _transformer_case(rng, number), number)


def _transformer_case(rng, number):
    """Layer norm and attention, whose heads are cut from one product and joined again."""
    steps, heads, size = pick(rng, [2, 5, 17, 37]), pick(rng, [1, 2, 3, 3]), pick(rng, [2, 3, 16, 19])
    state = {"places": rng.normal(size=(steps, 3)).astype(np.float32)}
    x = g.reshape(g.batch_input("x", (steps * 3,)), (g.BATCH, steps, 3)) + g.parameter("places", (steps, 3))

    def block(x):
        x = layer_norm(Tensor(dense(x.node, "first", 7, state, rng)), [7]).node
        pieces = Tensor(dense(x, "heads", 3 * heads * size, state, rng)).chunk(3, -1)
        mixed, _ = attend(*(split_heads(y, heads) for y in pieces), is_causal=pick(rng, [False, True]))
        return Tensor(g.gelu(x + dense(join_heads(mixed).node, "out", 7, state, rng)))

    x = Tracer().trace(block, x)
    return _classifying(g.reduce_mean(x, 1), steps * 3, state, SGD(), (1, 2, 7, 13, 22, 37)[number % 6], rng)


def _classifying(maps, features, state, optimiser, batch_size, rng):
    values = g.reshape(maps, (g.BATCH, int(np.prod(maps.shape[1:]))))
    losses = row_losses(g.softmax_cross_entropy, dense(values, "last", 3, state, rng))
    program = step.training_step(losses, optimiser, g.constant(0.05))
    return Case(program, state, labelled_rows(rng, batch_size + 1, features, 3), batch_size)


def random_perceptron(number, density):
    return well_conditioned(lambda rng: _perceptron_case(rng, number, density), [number, density < 1])


def _perceptron_case(rng, number, density):
    """Successive numbers step through the activations, losses, optimisers and batch sizes together."""
    activations = list(g.ACTIVATIONS)
    features = pick(rng, [33, 100, 257, 784] if density < 1 else SIZES)
    classes, batch_size = pick(rng, [2, 3, 10, 17]), (1, 2, 7, 16, 17, 32, 100)[number % 7]
    state = {step.PEAK_RATE: 0.05, step.WARMUP_STEPS: 2.0, step.TOTAL_STEPS: 8.0}

    values = g.batch_input("x", (features,))
    for layer in range(pick(rng, [1, 1, 2, 3])):
        name = pick(rng, ["sigmoid", "rlinear", "tanh"]) if layer else activations[number % len(activations)]
        net = dense(values, f"hidden {layer}", pick(rng, SIZES), state, rng)
        # The root's slope has no bound near zero.
        values = g.ACTIVATIONS[name](g.select(net > 0, net + 0.25, net) if name == "sqrt" else net)
    losses = row_losses(LOSSES[number // 3 % 3], dense(values, "last", classes, state, rng))

    rows = 2 * batch_size + 3
    inputs = labelled_rows(rng, rows, features, classes, density)
    if density < 1:
        inputs["x"][0], inputs["x"][1] = 0, rng.uniform(-1, 1, features)  # the emptiest row and the fullest
    row_weights = None
    if number % 4 == 3:
        row_weights, inputs["weight"] = g.batch_input("weight", ()), rng.random(rows, np.float32)
    program = step.training_step(losses, OPTIMISERS[number % 3], step.warmup_then_decay(), row_weights)
    return Case(program, state, inputs, batch_size, shuffled_epochs(rng, rows, 2))
