"""The same functions through PyTorch."""

import numpy as np
import pytest
import torch
from cntk_programs import numbers

import netsharp as ns
import netsharp.cntk as C
from netsharp.cntk.layers import BatchNormalization, Convolution2D, Dense


def network():
    C.cntk_py.set_fixed_random_seed(0)
    x = C.input_variable((2, 4, 5))
    return x, Dense(3)(C.relu(BatchNormalization(map_rank=1)(Convolution2D(3, 4, bias=False)(x))))


def trained():
    (x, z), y = network(), C.input_variable(3)
    trainer = C.Trainer(z, C.cross_entropy_with_softmax(z, y), [C.momentum_sgd(z.parameters, 0.5, 0.9)])
    for step, rows in enumerate([6, 6, 4]):
        trainer.train_minibatch({x: numbers((rows, *x.shape), step), y: np.eye(3)[np.arange(rows) % 3]})
    return z.eval(numbers((2, *x.shape), 7))


def test_a_trainer_on_another_device_matches(monkeypatch):
    expected = trained()
    monkeypatch.setattr(C.cntk_py.SETTINGS, "device", "cpu")  # so that it is put back
    assert C.try_set_default_device(C.DeviceDescriptor("torch-cpu"))
    monkeypatch.setattr("netsharp.backends.native.NativeRunner", None)
    assert trained() == pytest.approx(expected, abs=1e-4)


def test_a_function_as_a_module(without_compiling):
    x, y = C.input_variable((2, 3)), C.input_variable(4)
    z = Dense(2)(C.splice(C.tanh(Dense(3)(x)), y))
    data = [numbers((5, *v.shape), 1) for v in z.arguments]
    module = z.to_torch()
    assert module(*map(torch.from_numpy, data)).detach().numpy() == pytest.approx(z(*data), abs=1e-5)
    assert len(list(module.parameters())) == len(z.parameters)


def test_a_gpu_that_is_not_there():
    with pytest.raises(ns.NetsharpError, match=r"cuda:99|no GPU"):
        C.gpu(99)
