"""Comparing a module of ours with its twin in PyTorch, on the reference back end."""

import numpy as np
import torch
from scipy.stats import ks_2samp

from netsharp import graph as g
from netsharp import nn
from netsharp.backends.reference import evaluate
from netsharp.graph.random import ROW_NUMBERS, SEED, STEP
from netsharp.nn.tensors import as_array
from netsharp.nn.tracing import Tracer


def reals(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(limit, *shape):
    return np.random.default_rng([limit, *shape]).integers(limit, size=shape)


def close(ours, theirs, tolerance=2e-5):
    theirs = theirs.detach().numpy() if isinstance(theirs, torch.Tensor) else theirs
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


def inputs_for(arrays):
    named = {f"x{number}": as_array(x) for number, x in enumerate(arrays)}
    return named, [g.batch_input(name, x.shape[1:], str(x.dtype)) for name, x in named.items()]


def twins(build):
    """`build` takes either library's nn. The twins get equal random weights, under equal keys."""
    ours, theirs = build(nn), build(torch.nn)
    assert [(k, x.shape) for k, x in ours.state_dict().items()] == [
        (k, tuple(x.shape)) for k, x in theirs.state_dict().items()
    ]
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data = torch.from_numpy(reals(*parameter.shape, seed=seed) / 2)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def assert_alike(ours, theirs, *arrays):
    """Two modules or functions agree in their result, all its gradients, and what they write to buffers."""
    is_module = isinstance(ours, nn.Module)
    given = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    expected = theirs(*(x.clone() for x in given))
    named, inputs = inputs_for(arrays)
    tracer = Tracer(ours.named_tensors() if is_module else ())
    (y,), tracked = g.for_training([tracer.trace(ours, *inputs)])
    sources = {x: twin for x, twin in zip(inputs, given, strict=True) if twin.requires_grad}
    sources |= {x: theirs.get_parameter(g.name_of(x)) for x in g.parameters([y])}
    slopes = g.gradients(g.sin(y), list(sources)) if expected.requires_grad else []
    value, *others = evaluate([y, *slopes, *tracked.values()], tracer.arrays() | named, rows=len(arrays[0]))
    close(value, expected)
    assert (value.dtype.kind == "f") == expected.is_floating_point()
    if slopes:
        wanted = torch.autograd.grad(expected.sin().sum(), list(sources.values()), materialize_grads=True)
        for slope, twin in zip(others, wanted, strict=False):
            close(slope, twin, 1e-4)
    tracer.write({g.name_of(old): new for old, new in zip(tracked, others[len(slopes) :], strict=True)})
    for key, array in ours.state_dict().items() if is_module else ():
        close(array, theirs.state_dict()[key])


def assert_one_distribution(ours, theirs):
    assert ks_2samp(np.ravel(ours), np.ravel(theirs)).pvalue > 1e-3


def drawn(function, x):
    named, inputs = inputs_for([x])
    state = {SEED: np.int32(1), STEP: np.int32(0), ROW_NUMBERS: np.arange(len(x))}
    tracer = Tracer()
    return evaluate([tracer.trace(function, *inputs)], tracer.arrays() | named | state)[0]
