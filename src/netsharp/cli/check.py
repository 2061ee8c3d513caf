"""`netsharp check`, which shows a Net# script's errors or its layers."""

from collections.abc import Iterable
from pathlib import Path

from netsharp.api.outputs import checked_extra
from netsharp.api.sources import read_script
from netsharp.cli.scores import text_table
from netsharp.cli.terminal import results, say, show, show_diagnostic, show_json
from netsharp.files import write_whole
from netsharp.frontends.netsharp import Code, Diagnostic, ScriptError
from netsharp.views.diagram import diagram_file
from netsharp.views.layers import boxes_of_script
from netsharp.views.measures import layer_table


def run_check(
    path: Path,
    features: int | None,
    classes: int | None,
    targets: int | None,
    json: bool,
    diagram: Path | None,
) -> None:
    diagram = diagram and checked_extra("diagram", diagram, [path])
    script = read_script(path)
    try:
        fitted = script.fit(features=features, classes=classes, targets=targets)
    except ScriptError as error:
        _show_warnings(script.warnings)
        if any(diagnostic.code == Code.NEEDS_DATA for diagnostic in error.diagnostics):
            error.add_note("give the data's sizes with --features, and --classes or --targets")
        raise
    _show_warnings(fitted.warnings)
    if diagram:
        boxes = boxes_of_script(script, {"features": features, "classes": classes, "targets": targets})
        write_whole(diagram, [diagram_file(boxes).encode()])
        say(f"Wrote {diagram}")
    network = fitted.network
    if json:
        layers = [vars(layer) | {"nodes": layer.nodes} for layer in network.layers]
        show_json({"parameters": network.parameter_count, "layers": layers})
    else:
        table = text_table(layer_table(network), bold=["Total"])
        table.columns[-2].justify = table.columns[-1].justify = "left"
        show(results(), table)


def _show_warnings(warnings: Iterable[Diagnostic]) -> None:
    for warning in warnings:
        show_diagnostic(f"{warning}\n")
