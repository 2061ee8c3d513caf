"""Fitting a script to data: `auto` sizes, and sizes that disagree."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from netsharp.errors import NetsharpError
from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report
from netsharp.frontends.netsharp.layers import CheckedLayer
from netsharp.frontends.netsharp.structure import Layers, with_role
from netsharp.graph import Shape
from netsharp.wording import counted


@dataclass(frozen=True)
class DataSizes:
    """Where a count is None, the script's own size stands."""

    features: int | None
    classes: int | None
    targets: int | None

    def __post_init__(self) -> None:
        if self.classes is not None and self.targets is not None:
            raise NetsharpError("give `classes` for classification or `targets` for regression, not both")
        for what, count in vars(self).items():
            if count is not None and count < 1:
                raise NetsharpError(f"the number of {what} must be at least 1, but is {count}")


def check_softmax_output(layers: Layers, shapes: Mapping[str, Shape], report: Report) -> None:
    for layer in with_role(layers, "output"):
        name, function = layer.name.text, layer.declaration.function
        if function and layer.function == "softmax" and name in shapes and prod(shapes[name]) == 1:
            help = "use `sigmoid` for two classes, or `linear` for regression"
            report.error(Code.SIZE, "`softmax` over one node always gives 1", function.span, help)


def fit_inputs(layers: Layers, sizes: DataSizes, report: Report) -> dict[str, Shape]:
    """The shape of an `auto` input."""
    inputs, features = with_role(layers, "input"), sizes.features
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


def fit_output(
    layers: Layers, shapes: Mapping[str, Shape], sizes: DataSizes, report: Report
) -> dict[str, Shape]:
    """The shape of an `auto` output."""
    (output,), classes, targets = with_role(layers, "output"), sizes.classes, sizes.targets
    shape = shapes.get(output.name.text)
    if shape is None and output.declaration.has_windows:
        return {}  # an error has been reported
    if classes is not None:
        fitting, data = [classes], counted(classes, "class")
        if classes == 2 and output.function != "softmax":
            fitting.insert(0, 1)
    elif targets is not None:
        fitting, data = [targets], f"{counted(targets, 'target')} to predict"
    else:
        if shape is None:
            _report_needs_data(output, "classes or targets", report)
        return {}
    if shape is None:
        return {output.name.text: (fitting[0],)}
    if prod(shape) not in fitting:
        nodes = counted(prod(shape), "node")
        message = f"the output `{output.name.text}` has {nodes}, but the data has {data}"
        help = f"write `[{fitting[0]}]`, or `auto` to take the size from the data"
        if output.declaration.has_windows:
            help = f"change its windows to give {counted(fitting[0], 'node')}, or end with an `all` layer"
        report.error(Code.DATA_MISMATCH, message, output.declaration.size_span, help)
    return {}


def _report_needs_data(layer: CheckedLayer, what: str, report: Report) -> None:
    message = f"the size of `{layer.name.text}` is `auto`, so it depends on the data"
    help = f"give the data's number of {what}, or write the size in the script"
    report.error(Code.NEEDS_DATA, message, layer.declaration.size_span, help)
