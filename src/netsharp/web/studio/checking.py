"""A script's diagnostics and diagram, for the editor."""

from typing import Any

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Diagnostic, ScriptError, parse_script
from netsharp.views.diagram import diagram
from netsharp.views.markup import as_html
from netsharp.views.sketch import plan_of, sketch_of_plan
from netsharp.web.studio.preview import Preview


def check_script(text: str, data: Preview | None, image_size: int | None) -> dict[str, Any]:
    """A script that is sound but doesn't fit the data still gets a diagram."""
    plan, faults = None, []
    try:
        script = parse_script(text)
        try:
            plan = plan_of(script, data.sizes_for(script, image_size) if data else None)
        finally:
            plan = plan or plan_of(script, None)
    except ScriptError as error:
        faults = [_placed(diagnostic, text) for diagnostic in error.diagnostics]
    except NetsharpError as error:
        faults = [{"severity": "error", "message": str(error), "hints": [], "line": 1, "from": 0, "to": 0}]
    warnings = [_placed(warning, text) for warning in plan.warnings] if plan else []
    return {"diagnostics": faults + warnings, "diagram": plan and as_html(diagram(sketch_of_plan(plan)))}


def _placed(diagnostic: Diagnostic, text: str) -> dict[str, Any]:
    """A browser counts UTF-16 units, and counts the byte order mark that the parser has dropped."""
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
