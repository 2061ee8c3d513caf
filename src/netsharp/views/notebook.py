"""Finds the notebook, if there is one, and has it draw models. Every load imports this, so it is light."""

import sys
from typing import Any

from netsharp.model import Model
from netsharp.model.explanation import Explanation, PhotoExplanation


def notebook_shell() -> Any:
    """IPython's shell in a notebook's kernel, and otherwise None."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    return shell if hasattr(shell, "kernel") else None


def show_models_as_diagrams() -> None:
    """Tell the notebook how to draw a model and its explanations, which know nothing of views."""
    if shell := notebook_shell():
        shell.display_formatter.formatters["image/svg+xml"].for_type(Model, _drawn)
        for kind in (Explanation, PhotoExplanation):
            shell.display_formatter.formatters["text/html"].for_type(kind, _plotted)


def _plotted(found: Explanation | PhotoExplanation) -> str:
    from netsharp.views.explanations import explanation_cards
    from netsharp.views.markup import as_html, tag

    return as_html(tag("div", explanation_cards(found)))


def _drawn(model: Model) -> str | None:
    from netsharp.views.diagram import diagram_file
    from netsharp.views.layers import boxes_of_model

    boxes = boxes_of_model(model)
    return diagram_file(boxes) if boxes else None
