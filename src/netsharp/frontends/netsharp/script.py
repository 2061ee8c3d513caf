"""A checked script, and the ways to get one."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from netsharp.errors import NetsharpError
from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Diagnostic, Report, Source, Span
from netsharp.frontends.netsharp.fitting import DataSizes
from netsharp.frontends.netsharp.limits import MAX_CHARACTERS
from netsharp.frontends.netsharp.lowering import build_network
from netsharp.frontends.netsharp.names import MissingNames
from netsharp.frontends.netsharp.parser import parse_declarations
from netsharp.frontends.netsharp.planning import Plan, make_plan
from netsharp.frontends.netsharp.sharing import Tie, resolve_shares
from netsharp.frontends.netsharp.structure import Layers, check_layers
from netsharp.graph import Shape
from netsharp.graph.network import Network


@dataclass(frozen=True, eq=False)
class FittedScript:
    """A script's network for data of known sizes, and what a trainer must know besides."""

    network: Network
    warnings: tuple[Diagnostic, ...]
    """The script's own, and those that show only once `auto` sizes are known."""
    images: list[slice]
    """The features of each input that feeds a window bundle."""
    fixes_features: bool
    """The script gives weights that read the features, which scaling would change the meaning of."""


@dataclass(frozen=True, eq=False, repr=False)
class Script:
    """A script that has passed every check that needs no data."""

    text: str
    warnings: tuple[Diagnostic, ...]
    source: Source
    _layers: Layers
    _ties: Sequence[Tie]

    @property
    def input_shapes(self) -> list[Shape | None]:
        """As declared, with None for `auto`."""
        return [layer.shape for layer in self._layers.values() if layer.role == "input"]

    def lower(
        self, features: int | None = None, classes: int | None = None, targets: int | None = None
    ) -> Network:
        """The network for data with so many features, and so many classes or regression targets.

        Where a count is not given, the script's own size stands.
        """
        return self.fit(features, classes, targets).network

    def fit(
        self, features: int | None = None, classes: int | None = None, targets: int | None = None
    ) -> FittedScript:
        """Takes the same counts as `lower`."""
        plan = self.plan(DataSizes(features, classes, targets))
        network = build_network(plan, self.text)
        bundles = [bundle for layer in plan.computed_layers for bundle in layer.bundles]
        inputs = {layer.name: layer.nodes for layer in network.layers if layer.activation is None}
        windowed = {bundle.source for bundle in bundles if bundle.declaration.has_windows}
        stops = zip(inputs.items(), accumulate(inputs.values()), strict=True)
        images = [slice(stop - nodes, stop) for (name, nodes), stop in stops if name in windowed]
        reads_by_given = any(bundle.weights and bundle.source in inputs for bundle in bundles)
        return FittedScript(network, plan.warnings, images, reads_by_given or not network.missing_weights)

    def plan(self, data: DataSizes | None) -> Plan:
        """Without the data's sizes, it lacks the shapes and the parameters that depend on them."""
        return make_plan(self._layers, self._ties, data, Report(self.source))


def parse_script(text: str, filename: str = "<script>") -> Script:
    """Raises ScriptError with every mistake that can be found without the data."""
    report = Report(Source(text, filename))
    if len(text) > MAX_CHARACTERS:
        report.fatal(Code.LIMIT, f"the script is over the limit of {MAX_CHARACTERS:,} characters", Span(0, 0))
    tree = parse_declarations(report)
    missing = MissingNames(tree, report)
    layers = check_layers(tree, report, missing)
    ties = resolve_shares(tree.shares, layers, report, missing)
    plan = make_plan(layers, ties, None, report)
    return Script(text, plan.warnings, report.source, layers, ties)


def read_script(path: Path) -> Script:
    try:
        # Bytes that are not UTF-8 do no harm in a comment; anywhere else the lexer names them.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise NetsharpError(f"cannot read the script {path}: {error.strerror}") from error
    return parse_script(text, str(path))
