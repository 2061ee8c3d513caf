"""Everything about a script that depends on the sizes of its layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

from netsharp.frontends.diagnostics import Diagnostic, Report
from netsharp.frontends.netsharp.connections import follow_windows, wire
from netsharp.frontends.netsharp.fitting import DataSizes, check_softmax_output, fit_inputs, fit_output
from netsharp.frontends.netsharp.geometry import Windows
from netsharp.frontends.netsharp.layers import CheckedLayer
from netsharp.frontends.netsharp.parameters import Parameter, plan_parameters
from netsharp.frontends.netsharp.sharing import Slot, Tie
from netsharp.frontends.netsharp.structure import Layers, reaching_output, warn_of_unused_layers, with_role
from netsharp.frontends.netsharp.wiring import Wiring
from netsharp.graph import Shape


@dataclass(frozen=True, eq=False)
class Plan:
    layers: Layers
    shapes: Mapping[str, Shape]
    windows: Mapping[Slot, Windows]
    wirings: Mapping[Slot, Wiring]
    parameters: Mapping[Slot, Parameter]
    is_regression: bool
    warnings: tuple[Diagnostic, ...]

    @property
    def computed_layers(self) -> list[CheckedLayer]:
        """The hidden layers that reach the output, each after its sources, and then the output."""
        reaching = reaching_output(self.layers)
        hidden = [layer for layer in with_role(self.layers, "hidden") if layer.name.text in reaching]
        return hidden + with_role(self.layers, "output")

    def function_of(self, layer: CheckedLayer) -> str:
        if layer.function:
            return layer.function
        if layer.role != "output":
            return "sigmoid" if any(bundle.has_weights for bundle in layer.bundles) else "linear"
        if self.is_regression:
            return "linear"
        return "softmax" if prod(self.shapes[layer.name.text]) > 1 else "sigmoid"


def make_plan(layers: Layers, ties: Sequence[Tie], data: DataSizes | None, report: Report) -> Plan:
    """Raises every error in the report. With no `data`, what depends on it is neither checked nor planned."""
    shapes = {name: layer.shape for name, layer in layers.items() if layer.shape}
    if data:
        shapes |= fit_inputs(layers, data, report)
    shapes, windows = follow_windows(layers, shapes, report)
    if data:
        shapes |= fit_output(layers, shapes, data, report)
    check_softmax_output(layers, shapes, report)
    wirings = wire(layers, shapes, windows, report)
    parameters = plan_parameters(layers, ties, shapes, wirings, report)
    report.raise_errors()
    warn_of_unused_layers(layers, report)
    return Plan(
        layers, shapes, windows, wirings, parameters, bool(data and data.targets), tuple(report.warnings)
    )
