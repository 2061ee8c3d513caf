"""Finding the notebook, if there is one. This is imported with every model, so it imports little."""

import sys
from typing import Any

from netsharp.model import Model


def notebook_shell() -> Any:
    """None outside a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def show_models_as_diagrams() -> None:
    """A model knows nothing of views, so the notebook is told how to draw one."""
    if shell := notebook_shell():
        shell.display_formatter.formatters["image/svg+xml"].for_type(Model, _drawn)


def _drawn(model: Model) -> str | None:
    from netsharp.views.diagram import diagram_file
    from netsharp.views.sketch import sketch_of_model

    boxes = sketch_of_model(model)
    return diagram_file(boxes) if boxes else None
