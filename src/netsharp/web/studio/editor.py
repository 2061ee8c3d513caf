"""What the Net# editor needs: a script's diagnostics and diagram, and scripts to start from."""

from collections.abc import Callable, Mapping
from typing import Any

from netsharp.data.schema import ImageFormat
from netsharp.errors import NetsharpError, reword
from netsharp.frontends.netsharp import Diagnostic, Script, ScriptError, parse_script
from netsharp.views.controls import as_control
from netsharp.views.diagram import diagram
from netsharp.views.layers import boxes_of_plan, plan_of
from netsharp.views.markup import as_html

_OUTPUT = "output Result auto from {} all;\n"
_LEAST_SIDE_FOR_TWO_POOLS = 16


def check_script(text: str, sizes_for: Callable[[Script], Mapping[str, int] | None]) -> dict[str, Any]:
    """Check a script against the data's sizes. One that is sound but doesn't fit still gets a diagram."""
    plan, faults = None, []
    try:
        script = parse_script(text)
        try:
            plan = plan_of(script, sizes_for(script))
        finally:
            plan = plan or plan_of(script, None)
    except ScriptError as error:
        faults = [_placed(diagnostic, text) for diagnostic in error.diagnostics]
    except NetsharpError as error:
        message = reword(str(error), as_control)
        faults = [{"severity": "error", "message": message, "hints": [], "line": 1, "from": 0, "to": 0}]
    warnings = [_placed(warning, text) for warning in plan.warnings] if plan else []
    return {"diagnostics": faults + warnings, "diagram": plan and as_html(diagram(boxes_of_plan(plan)))}


def _placed(diagnostic: Diagnostic, text: str) -> dict[str, Any]:
    """Place a diagnostic as a browser counts: in UTF-16 units, with the byte order mark that we dropped."""
    mark = text.startswith("\ufeff")
    start, end = (len(text[: mark + at].encode("utf-16-le")) // 2 for at in diagnostic.span)
    return {
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "hints": [*diagnostic.notes, *filter(None, [diagnostic.help])],
        "line": diagnostic.excerpt.line,
        "from": start,
        "to": end,
    }


def starters(image: ImageFormat | None) -> dict[str, str]:
    """Write scripts for pictures in this format, or for a table if `image` is None."""
    source = "Picture" if image else "Data"
    start = f"input {source} {list(image.shape) if image else 'auto'};\n"
    scripts = {
        "One hidden layer": (
            "// Every node of H sees the whole input.\n// `auto` takes a size from the data.\n"
            f"{start}hidden H [100] rlinear from {source} all;\n{_OUTPUT.format('H')}"
        ),
        "Two hidden layers": (
            f"const Width = 200;\n\n{start}hidden H1 [Width] rlinear from {source} all;\n"
            f"hidden H2 [Width] rlinear from H1 all;\n{_OUTPUT.format('H2')}"
        ),
        "Skip connection": (
            f"// The output sees the input directly, as well as through H.\n{start}"
            f"hidden H [64] rlinear from {source} all;\n"
            f"output Result auto {{\n  from H all;\n  from {source} all;\n}}\n"
        ),
    }
    if image and not image.channels_last:
        scripts["Convolutional"] = start.join(_convolutional(image))
    return scripts


def _convolutional(image: ImageFormat) -> tuple[str, str]:
    """Write the part of the script before its input, and the part after it."""
    before = (
        "// Kernels slide over the picture, and pools halve each side.\n"
        "const Window = [1, 2, 2];\nconst Same = [false, true, true];\n\n"
    )
    after, source, depth = "", "Picture", image.channels
    stages = (16, 32) if min(image.height, image.width) >= _LEAST_SIDE_FOR_TWO_POOLS else (32,)
    for number, maps in enumerate(stages, 1):
        after += (
            f"\nhidden C{number} auto rlinear from {source} convolve {{\n"
            f"  KernelShape = [{depth}, 3, 3];\n  Padding = Same;\n  MapCount = {maps};\n}}\n"
            f"hidden P{number} auto from C{number} max pool {{\n"
            "  KernelShape = Window;\n  Stride = Window;\n}\n"
        )
        source, depth = f"P{number}", maps
    return before, f"{after}\nhidden H [64] rlinear from {source} all;\n{_OUTPUT.format('H')}"
