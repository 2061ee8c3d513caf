"""Comparing a captured function with PyTorch itself, on the reference back end."""

import numpy as np
import torch
from nn.twins import inputs_for

from netsharp import graph as g
from netsharp.backends.reference import evaluate
from netsharp.frontends.torch.capture import Twins, capture
from netsharp.graph.random import ROW_NUMBERS, SEED, STEP
from netsharp.nn.tracing import Tracer, found


def traced(function, arrays, tensors=()):
    """Gives the function's nodes, its updates of buffers, its inputs, and a way to evaluate nodes."""
    twins, tracer = Twins(), Tracer()
    named, inputs = inputs_for(arrays)
    results = tracer.trace(capture(function, arrays, twins, tensors), *inputs)
    nodes, updates = g.for_training(found(results, g.Node))
    sources = {tracer.leaf(twin): tensor for tensor, twin in twins.pairs()}
    draws = {SEED: np.int32(1), STEP: np.int32(0), ROW_NUMBERS: np.arange(len(arrays[0]))}
    values = tracer.arrays() | named | draws
    return nodes, updates, inputs, sources, lambda roots: evaluate(roots, values, rows=len(arrays[0]))


def assert_alike(function, *arrays, tensors=(), labels=None, tolerance=1e-4):
    """Each result agrees, and so do its gradients, and what is written to buffers."""
    nodes, updates, inputs, sources, values_of = traced(function, arrays, tensors)
    names = {x: name for name, x in function.named_buffers()} if isinstance(function, torch.nn.Module) else {}
    given = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
    expected = found(function(*(x.clone() for x in given)), torch.Tensor)
    learning = {
        x: twin for x, twin in (dict(zip(inputs, given, strict=True)) | sources).items() if twin.requires_grad
    }

    def close(ours, theirs, label):
        theirs = theirs.detach().numpy()
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind), label
        scale = np.abs(theirs[np.isfinite(theirs)], dtype=float).max(initial=0.01)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale, err_msg=label)

    for label, node, wanted in zip(labels or map(str, nodes), nodes, expected, strict=True):
        total = wanted.sin().sum() if wanted.requires_grad else torch.zeros((), requires_grad=True)
        slopes = torch.autograd.grad(
            total, list(learning.values()), retain_graph=True, materialize_grads=True
        )
        value, *ours = values_of([node, *g.gradients(g.sin(g.cast(node, "float32")), list(learning))])
        close(value, wanted, label)
        close(
            np.concatenate([x.ravel() for x in ours]),
            torch.cat([x.ravel() for x in slopes]),
            f"gradient of {label}",
        )
    buffers = {x: updates.get(x, x) for x, tensor in sources.items() if not tensor.requires_grad}
    for old, value in zip(buffers, values_of(list(buffers.values())), strict=True):
        name = names.get(sources[old])  # `forward` may have assigned another tensor to it
        close(value, function.get_buffer(name) if name else sources[old], f"buffer {name}")
