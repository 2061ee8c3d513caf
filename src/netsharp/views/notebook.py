"""Finds the notebook, if there is one, and has it draw models. Every load imports this, so it is light."""

import sys
from typing import Any

from netsharp.model import Model


def notebook_shell() -> Any:
    """IPython's shell in a notebook's kernel, and otherwise None."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def show_models_as_diagrams() -> None:
    """Tell the notebook how to draw a model, since a model knows nothing of views."""
    if shell := notebook_shell():
        shell.display_formatter.formatters["image/svg+xml"].for_type(Model, _drawn)


def _drawn(model: Model) -> str | None:
    from netsharp.views.diagram import diagram_file
    from netsharp.views.layers import boxes_of_model

    boxes = boxes_of_model(model)
    return diagram_file(boxes) if boxes else None
