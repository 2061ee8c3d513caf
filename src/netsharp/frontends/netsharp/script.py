"""The driver, which runs the compiler's stages on a script's text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Code, Diagnostic, Report, Source, Span
from netsharp.frontends.netsharp.limits import MAX_CHARACTERS
from netsharp.frontends.netsharp.lowering import build_network
from netsharp.frontends.netsharp.names import MissingNames
from netsharp.frontends.netsharp.parser import parse_declarations
from netsharp.frontends.netsharp.semantics import Layers, check_layers
from netsharp.frontends.netsharp.shapes import DataSizes, Plan, infer_shapes
from netsharp.frontends.netsharp.shares import Tie, resolve_shares
from netsharp.frontends.netsharp.syntax import Binding, names_in
from netsharp.graph import Shape
from netsharp.graph.network import Network

_LONGEST_KEPT_WHOLE = 20_000
_BEFORE_BINDING = re.compile(r"(?:\b[cC]onst)?[ \t]*\Z")
_AFTER_VALUE = re.compile(r"(?:[\s)]|//[^\n]*|/\*.*?\*/)*+;", re.DOTALL)
_LOOK_BACK = 40


@dataclass(frozen=True, eq=False)
class FittedScript:
    """A script's network for data of known sizes, and what a trainer must know besides."""

    network: Network
    warnings: tuple[Diagnostic, ...]
    """The script's own warnings, and those that show only once `auto` sizes are known."""
    images: list[slice]
    """The features of each input that feeds a window bundle."""
    fixes_features: bool
    """Whether the script gives weights that read the features, so that scaling those would spoil them."""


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
        """The inputs' shapes as they were declared, with None for `auto`."""
        return [layer.shape for layer in self._layers.values() if layer.role == "input"]

    def lower(
        self, features: int | None = None, classes: int | None = None, targets: int | None = None
    ) -> Network:
        """Builds the network for data with so many features, and so many classes or regression targets.

        Where a count is not given, the script's own size stands.
        """
        return self.fit(features, classes, targets).network

    def fit(
        self, features: int | None = None, classes: int | None = None, targets: int | None = None
    ) -> FittedScript:
        """Like `lower`, but also returns what a trainer must know about the network."""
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
        """Infers the shapes. Without `data`, the shapes and parameters that depend on it are left out."""
        return infer_shapes(self._layers, self._ties, data, Report(self.source))


def parse_script(text: str, filename: str = "<script>") -> Script:
    """Parses and checks a script. A ScriptError lists every mistake that can be found without the data."""
    report = Report(Source(text, filename))
    if len(text) > MAX_CHARACTERS:
        report.fatal(Code.LIMIT, f"the script is over the limit of {MAX_CHARACTERS:,} characters", Span(0, 0))
    tree = parse_declarations(report)
    missing = MissingNames(tree, report)
    layers = check_layers(tree, report, missing)
    ties = resolve_shares(tree.shares, layers, report, missing)
    plan = infer_shapes(layers, ties, None, report)
    return Script(text, plan.warnings, report.source, layers, ties)


def read_script(path: Path) -> Script:
    try:
        # Bytes that are not UTF-8 do no harm in a comment; anywhere else the lexer names them.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise NetsharpError(f"cannot read the script {path}: {error.strerror}") from error
    return parse_script(text, str(path))


def without_weights(text: str) -> str:
    """Returns a long script without its `Weights` and `Biases`, or the constants that only they use.

    A model file keeps its script in this form, so as not to hold the weights twice.
    """
    if len(text) <= _LONGEST_KEPT_WHOLE:
        return text
    source = Source(text, "the model's script")
    tree = parse_declarations(Report(source))
    attributes = [binding for layer in tree.layers for binding in layer.attributes]
    attributes += [b for layer in tree.layers for bundle in layer.bundles for b in bundle.attributes]
    given = [binding for binding in attributes if binding.name.text in ("Weights", "Biases")]
    if not given:
        return text

    constants = {binding.name.text: binding for binding in tree.constants}
    needed = re.findall(r"\w+", _without(source.text, [*given, *constants.values()]))
    while needed:
        if constant := constants.pop(needed.pop(), None):
            needed += [name.text for name in names_in(constant.value)]
    shorter = re.sub(r"\n{3,}", "\n\n", _without(source.text, [*given, *constants.values()]))
    try:
        parse_script(shorter)
    except NetsharpError:  # an odd layout, such as a comment between `const` and its name
        return text
    return shorter


def _without(text: str, bindings: Iterable[Binding]) -> str:
    pieces, position = [], 0
    for span in sorted(_whole_span(text, binding) for binding in bindings):
        pieces.append(text[position : span.start])
        position = span.end
    return "".join([*pieces, text[position:]])


def _whole_span(text: str, binding: Binding) -> Span:
    start, end = binding.name.span.start, binding.value.span.end
    before = _BEFORE_BINDING.search(text, max(0, start - _LOOK_BACK), start)
    after = _AFTER_VALUE.match(text, end)
    return Span(before.start() if before else start, after.end() if after else end)
