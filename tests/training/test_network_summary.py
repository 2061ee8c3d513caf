"""What `frontends/networks.py` reads from a graph, beside what a module or a script states."""

import pytest

from netsharp import graph as g
from netsharp import nn
from netsharp.frontends.netsharp import parse_script
from netsharp.frontends.networks import network_from_graph, network_from_module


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
