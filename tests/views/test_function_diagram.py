"""Diagrams of the layers API's functions."""

from xml.etree.ElementTree import fromstring

import netsharp.cntk as C
from netsharp.cntk.diagram import sketch_of_function
from netsharp.cntk.model_files.saved_graph import block_output


def drawn(function):
    return [(x.name, x.shape, x.function, x.parameters, *x.sources) for x in sketch_of_function(function)]


def test_layers_have_their_activations_before_and_after_saving(tmp_path):
    layers = [
        C.layers.Convolution2D((3, 3), 2, activation=C.relu),
        C.layers.MaxPooling((2, 2), 2),
        C.layers.Dense(4, name="<b>"),
        C.layers.Activation(C.tanh),
    ]
    waiting = C.layers.Sequential(layers)
    assert "auto sizes need data" in waiting._repr_svg_()
    model = waiting(C.input_variable((1, 8, 8), name="pixels"))
    model.save(tmp_path / "saved.model")
    for function in (model, C.load_model(tmp_path / "saved.model")):
        assert drawn(function) == [
            ("pixels", (1, 8, 8), None, 0),
            ("Convolution", (2, 6, 6), "relu", 20, "pixels"),
            ("MaxPooling", (2, 3, 3), None, 0, "Convolution"),
            ("<b>", (4,), "tanh", 76, "MaxPooling"),
        ]
    assert "<b>" in fromstring(model._repr_svg_()).itertext()


def test_shared_weights_count_once_and_a_skip_keeps_its_source():
    x, layer = C.input_variable(3), C.layers.Dense(3)
    first = layer(x)
    assert drawn(C.relu(layer(first) + first))[1:] == [
        ("Dense 1", (3,), None, 12, "Input"),
        ("Dense 2", (3,), None, 0, "Dense 1"),
        ("Plus", (3,), "relu", 0, "Dense 2", "Dense 1"),
    ]
    assert (C.parameter(3) + 1)._repr_svg_() is None


def test_a_block_of_a_cntk_file_is_one_layer():
    x, weights = C.input_variable(3), C.parameter((3, 2))
    block = C.Function.of(block_output, [weights, x, C.times(x, weights)], {}, "", "Dense")
    assert drawn(C.dropout(block, 0.5))[1:] == [
        ("Dense", (2,), None, 6, "Input"),
        ("Dropout", (2,), None, 0, "Dense"),
    ]
