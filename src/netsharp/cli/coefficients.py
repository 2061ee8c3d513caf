"""A linear model's coefficients, in the units of the user's columns."""

from typing import Any, NamedTuple

import numpy as np

from netsharp.cli.terminal import new_table, plain, results, show
from netsharp.graph import Array
from netsharp.learners import ClassicResult, LinearSvm
from netsharp.training import Outcome
from netsharp.views.measures import number
from netsharp.wording import quoted, shortened

MOST_INPUTS_SHOWN, MOST_CLASSES_SHOWN, MOST_CATEGORIES_SHOWN = 60, 10, 12


class _Coefficients(NamedTuple):
    result: ClassicResult
    weights: Array
    """[outputs, inputs]"""
    intercepts: Array


def _coefficients(result: Outcome) -> _Coefficients | None:
    if (
        not isinstance(result, ClassicResult)
        or "coef" not in result.fitted.details
        or result.encoding.scaling.edges is not None
    ):
        return None
    details = result.fitted.details
    return _Coefficients(
        result,
        *result.encoding.in_users_units(np.atleast_2d(details["coef"]), np.atleast_1d(details["intercept"])),
    )


def coefficients_as_json(result: Outcome) -> dict[str, Any]:
    """With one output, each is a number; otherwise a list."""
    if not (found := _coefficients(result)):
        return {}
    outputs = 0 if len(found.weights) == 1 else slice(None)
    weights = dict(zip(found.result.encoding.input_names, found.weights[outputs].T.tolist(), strict=True))
    return {"intercept": found.intercepts[outputs].tolist(), "coefficients": weights}


def show_coefficients(result: Outcome) -> None:
    if result.model.schema.image or not (found := _coefficients(result)):  # a list of pixels says nothing
        return
    result, weights, intercepts = found
    classes, names = result.model.schema.classes, result.encoding.input_names
    strengths = np.abs(np.atleast_2d(result.fitted.details["coef"])).max(0)
    # Numbers come first, and then each column's commonest categories.
    codes = result.encoding.expansion.codes
    shown = np.lexsort([-strengths, codes])[:MOST_INPUTS_SHOWN]
    shown = np.sort(shown[codes[shown] < MOST_CATEGORIES_SHOWN])
    headings = (
        [shortened(str(label)) for label in classes or result.model.schema.target_names]
        if len(weights) > 1
        else ["Coefficient"]
    )
    table = new_table("Input", *headings[:MOST_CLASSES_SHOWN])
    for name, values in [("(intercept)", intercepts), *((names[at], weights[:, at]) for at in shown)]:
        table.add_row(plain(name), *map(_precisely, values[:MOST_CLASSES_SHOWN]))
    console = results()
    console.line()
    kinds = {column.kind for column in result.model.schema.columns or ()}
    units = " (a date counts in days since 1970)" * ("date" in kinds) + " (a time counts in seconds)" * (
        "time" in kinds
    )
    console.print(plain(f"What one more unit of each input adds to {_meaning(result)}{units}:"))
    console.line()
    show(console, table)
    if len(shown) < len(names) or len(weights) > MOST_CLASSES_SHOWN:
        which = f"That is {len(shown)} of {len(names):,} inputs. " * (len(shown) < len(names))
        console.print(f"\n{which}--json gives all the coefficients.")


def _meaning(result: ClassicResult) -> str:
    schema = result.model.schema
    if not schema.classes:
        return quoted(schema.label_name) if schema.label_name else "the prediction"
    measure = "score" if isinstance(result.learner, LinearSvm) or len(schema.classes) > 2 else "log-odds"
    whose = f"{quoted(str(schema.classes[1]))}" if len(schema.classes) == 2 else "each class"
    return f"the {measure} of {whose}"


def _precisely(value: float) -> str:
    return number(value) if abs(value) >= 1e5 else f"{value + 0:,.6g}"
