"""A checked script, and the ways to get one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Diagnostic, Report, Source, Span
from netsharp.frontends.netsharp.codes import Code
from netsharp.frontends.netsharp.fitting import check_softmax_output, fitted_shapes, written_shapes
from netsharp.frontends.netsharp.limits import MAX_CHARACTERS
from netsharp.frontends.netsharp.lowering import build_network, refuse_unsupported_bundles
from netsharp.frontends.netsharp.names import MissingNames
from netsharp.frontends.netsharp.parameters import plan_parameters
from netsharp.frontends.netsharp.parser import parse_declarations
from netsharp.frontends.netsharp.sharing import Tie, resolve_shares
from netsharp.frontends.netsharp.structure import Layers, check_layers, warn_of_unused_layers
from netsharp.graph.network import Network


@dataclass(frozen=True, eq=False, repr=False)
class Script:
    """A script that has passed every check that needs no data."""

    text: str
    warnings: tuple[Diagnostic, ...]
    _source: Source
    _layers: Layers
    _ties: Sequence[Tie]

    def lower(
        self, features: int | None = None, classes: int | None = None, targets: int | None = None
    ) -> Network:
        """The network for data with so many features, and so many classes or regression targets.

        Where a count is not given, the script's own size stands.
        """
        if classes is not None and targets is not None:
            raise NetsharpError("give `classes` for classification or `targets` for regression, not both")
        for what, count in {"features": features, "classes": classes, "targets": targets}.items():
            if count is not None and count < 1:
                raise NetsharpError(f"the number of {what} must be at least 1, but is {count}")
        report = Report(self._source)
        refuse_unsupported_bundles(self._layers, report)
        shapes = fitted_shapes(self._layers, features, classes, targets, report)
        check_softmax_output(self._layers, shapes, report)
        parameters = plan_parameters(self._layers, self._ties, shapes, report)
        report.raise_errors()
        return build_network(self._layers, shapes, parameters, targets is not None, self.text)


def parse_script(text: str, filename: str = "<script>") -> Script:
    """Raises ScriptError with every mistake that can be found without the data."""
    report = Report(Source(text, filename))
    if len(text) > MAX_CHARACTERS:
        report.fatal(Code.LIMIT, f"the script is over the limit of {MAX_CHARACTERS:,} characters", Span(0, 0))
    tree = parse_declarations(report)
    missing = MissingNames(tree, report)
    layers = check_layers(tree, report, missing)
    ties = resolve_shares(tree.shares, layers, report, missing)
    shapes = written_shapes(layers)
    check_softmax_output(layers, shapes, report)
    plan_parameters(layers, ties, shapes, report)
    report.raise_errors()
    warn_of_unused_layers(layers, report)
    return Script(text, tuple(report.warnings), report.source, layers, ties)


def read_script(path: Path) -> Script:
    try:
        # Bytes that are not UTF-8 do no harm in a comment; anywhere else the lexer names them.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise NetsharpError(f"cannot read the script {path}: {error.strerror}") from error
    return parse_script(text, str(path))
