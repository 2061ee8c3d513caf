import numpy as np
import pytest

import netsharp as ns

AUTOMATIC = "input X auto; hidden H [5] from X all; output Y auto from H all;"


def test_given_weights_give_the_specified_values():
    net = ns.parse(
        "input X [2]; output Y [2] linear { Biases = [0.5, -1]; from X all { Weights = [1, 2, 3, 4]; } }"
    )
    assert net.eval([[1, 10]]).tolist() == [[21.5, 42]]
    assert net.eval(np.zeros((0, 2))).shape == (0, 2)
    with pytest.raises(ns.NetsharpError, match="2 nodes, but the data has 3 features"):
        net.eval([[1, 2, 3]])


def test_other_weights_come_from_the_seed():
    first, again, other = (
        ns.parse(AUTOMATIC).eval([[1, 2]], classes=3, seed=seed).tolist() for seed in (0, 0, 1)
    )
    assert first == again != other


def test_the_summary_is_a_table():
    assert ns.parse(AUTOMATIC).summary(features=400, classes=3).splitlines() == [
        "Layer  Shape  Nodes  Parameters  Multiply-adds  Function  From",
        "X      [400]    400                                input",
        "H        [5]      5       2,005          2,000   sigmoid     X",
        "Y        [3]      3          18             15   softmax     H",
        "Total                     2,023          2,015",
    ]


def test_mistakes_are_explained():
    with pytest.raises(ns.NetsharpError, match="Pixles"):
        ns.parse("input Pixels [4]; output Y [2] from Pixles all;")
    with pytest.raises(ns.NetsharpError, match="as a string"):
        ns.parse(b"input X [1];")
