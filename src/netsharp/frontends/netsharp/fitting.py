"""Fitting a script to data: `auto` sizes, the output's default function, and sizes that disagree."""

from math import prod

from netsharp.frontends.diagnostics import Report, counted
from netsharp.frontends.netsharp.codes import Code
from netsharp.frontends.netsharp.layers import CheckedLayer
from netsharp.frontends.netsharp.structure import Layers, with_role
from netsharp.graph import Shape


def written_shapes(layers: Layers) -> dict[str, Shape]:
    """The shapes that don't depend on the data."""
    return {name: layer.shape for name, layer in layers.items() if layer.shape}


def fitted_shapes(
    layers: Layers, features: int | None, classes: int | None, targets: int | None, report: Report
) -> dict[str, Shape]:
    """Every layer's shape, unless an error is reported."""
    (output,) = with_role(layers, "output")
    inputs = _fit_inputs(with_role(layers, "input"), features, report)
    return written_shapes(layers) | inputs | _fit_output(output, classes, targets, report)


def function_of(layer: CheckedLayer, shape: Shape, is_regression: bool) -> str:
    if layer.function or layer.role != "output":
        return layer.function or "sigmoid"
    if is_regression:
        return "linear"
    return "softmax" if prod(shape) > 1 else "sigmoid"


def check_softmax_output(layers: Layers, shapes: dict[str, Shape], report: Report) -> None:
    for layer in with_role(layers, "output"):
        name, function = layer.name.text, layer.declaration.function
        if function and layer.function == "softmax" and name in shapes and prod(shapes[name]) == 1:
            help = "use `sigmoid` for two classes, or `linear` for regression"
            report.error(Code.SIZE, "`softmax` over one node always gives 1", function.span, help)


def _fit_inputs(inputs: list[CheckedLayer], features: int | None, report: Report) -> dict[str, Shape]:
    automatic = next((layer for layer in inputs if layer.shape is None), None)
    if features is None:
        if automatic:
            _report_needs_data(automatic, "features", report)
        return {}
    written = [prod(layer.shape) for layer in inputs if layer.shape]
    total = sum(written)
    nodes = f"{' + '.join(f'{count:,}' for count in written)} = " * (1 < len(written) <= 8) + counted(
        total, "node"
    )
    data = f"the data has {counted(features, 'feature')}"
    if automatic and features > total:
        return {automatic.name.text: (features - total,)}
    if automatic:
        message = (
            f"no features are left for `{automatic.name.text}`: the other inputs have {nodes}, and {data}"
        )
        report.error(Code.DATA_MISMATCH, message, automatic.declaration.size_span)
    elif total != features:
        last = inputs[-1]
        subject = f"the input `{last.name.text}` has" if len(inputs) == 1 else "the inputs have"
        help = "write `auto` as the size to take it from the data"
        report.error(Code.DATA_MISMATCH, f"{subject} {nodes}, but {data}", last.declaration.size_span, help)
    return {}


def _fit_output(
    output: CheckedLayer, classes: int | None, targets: int | None, report: Report
) -> dict[str, Shape]:
    if classes is not None:
        fitting, data = [classes], counted(classes, "class")
        if classes == 2 and output.function != "softmax":
            fitting.insert(0, 1)
    elif targets is not None:
        fitting, data = [targets], f"{counted(targets, 'target')} to predict"
    else:
        if output.shape is None:
            _report_needs_data(output, "classes or targets", report)
        return {}
    if output.shape is None:
        return {output.name.text: (fitting[0],)}
    if prod(output.shape) not in fitting:
        nodes = counted(prod(output.shape), "node")
        message = f"the output `{output.name.text}` has {nodes}, but the data has {data}"
        help = f"write `[{fitting[0]}]`, or `auto` to take the size from the data"
        report.error(Code.DATA_MISMATCH, message, output.declaration.size_span, help)
    return {}


def _report_needs_data(layer: CheckedLayer, what: str, report: Report) -> None:
    message = f"the size of `{layer.name.text}` is `auto`, so it depends on the data"
    help = f"give the data's number of {what}, or write the size in the script"
    report.error(Code.NEEDS_DATA, message, layer.declaration.size_span, help)
