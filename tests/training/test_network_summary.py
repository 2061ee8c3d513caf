"""What `frontends/networks.py` reads from a graph, beside what a module or a script states."""

import pytest

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.netsharp import parse_script
from netsharp.frontends.networks import input_channel_axes, network_from_graph, network_from_module
from netsharp.graph.network import Layer, ParameterRole


@pytest.mark.parametrize(
    ("between", "shown"),
    [
        ([], "linear"),
        ([nn.BatchNorm1d(3), nn.Dropout()], "linear"),
        ([nn.BatchNorm1d(3), nn.ReLU(), nn.Dropout()], "rlinear"),
        ([nn.Tanh(), nn.LayerNorm(3)], "tanh"),
        *(([kind()], "nonlinear") for kind in (nn.GELU, nn.SiLU, nn.LeakyReLU, nn.ELU)),
    ],
)
def test_only_a_linear_layer_is_shown_as_linear(between, shown):
    module = nn.Sequential(nn.Linear(2, 3), *between, nn.Linear(3, 1))
    network = network_from_module(module, [g.batch_input("x", (2,))])
    assert [layer.activation for layer in network.layers] == [None, shown, "linear"]


def test_a_scripts_graph_gives_the_layers_and_roles_that_the_script_states():
    stated = parse_script(
        """input X [2, 5, 5];
        hidden C auto tanh from X convolve { KernelShape = [2, 3, 3]; MapCount = 4; }
        hidden H [6] rlinear from C all;
        output Y [3] softmax { from H all; from X all; }"""
    ).lower()
    read = network_from_graph([stated.features], stated.logits, "softmax", stated.starts, stated.roles)
    assert read.roles == stated.roles
    for one, other in zip(read.layers, stated.layers, strict=True):
        for fact in ("nodes", "parameters", "multiply_adds", "activation"):
            assert getattr(one, fact) == getattr(other, fact)


def test_a_loop_is_one_layer_whose_work_counts_every_step():
    class Reader(nn.Module):
        def __init__(self):
            self.lstm, self.head = nn.LSTM(4, 5, 2, batch_first=True), nn.Linear(5, 3)

        def forward(self, x):
            return self.head(self.lstm(x)[1][0][-1])

    x = g.batch_input("x", (7, 4))
    network = network_from_module(Reader(), [x])
    assert network.layers[1:] == (
        Layer("lstm", (7, 5), 20 * (4 + 5 + 2), "recurrent", ("x",), 7 * 20 * (4 + 5)),
        Layer("lstm 2", (5,), 20 * (5 + 5 + 2), "recurrent", ("lstm",), 7 * 20 * (5 + 5)),
        Layer("output", (3,), 18, "linear", ("lstm 2",), 15),
    )
    assert network.roles["lstm.weight_hh_l0"] == ParameterRole((1,), False, True)
    assert network.roles["lstm.bias_hh_l1"].is_bias and input_channel_axes(network, x) == (2,)
