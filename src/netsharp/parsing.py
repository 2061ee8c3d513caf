"""`netsharp.parse`: a Net# script to look at and to run, untrained."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp import graph as g
from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script, parse_script
from netsharp.graph import Array
from netsharp.model.inputs import as_dataset
from netsharp.model.predictor import Predictor, features_input
from netsharp.training.initialisation import initial_state


@dataclass(frozen=True, eq=False)
class ParsedNetwork:
    """Also serves as `net` for the estimators."""

    script: Script

    def eval(self, rows: Any, *, classes: int | None = None, seed: int = 0) -> Array:
        """The output layer's values, [rows, nodes], for rows of features that are taken as they are.

        Weights that the script doesn't give are random, from `seed`. `classes` sizes an `auto` output.
        """
        features = as_dataset(rows).features
        network = self.script.lower(features=features.shape[1], classes=classes)
        (output,) = g.substitute([network.output], {network.features: features_input(features.shape[1])})
        state = initial_state(network, np.random.default_rng(seed))
        return Predictor({"output": output}, state).run(features)["output"]

    def summary(self, *, features: int | None = None, classes: int | None = None) -> str:
        """A table of the layers. `features` and `classes` size an `auto` input and output."""
        network = self.script.lower(features=features, classes=classes)
        table = [("layer", "shape", "function", "from", "parameters", "multiply-adds")]
        for layer in network.layers:
            facts = (
                layer.name,
                str(list(layer.shape)),
                layer.activation or "input",
                ", ".join(layer.sources),
            )
            table.append((*facts, f"{layer.parameters:,}", f"{layer.multiply_adds:,}"))
        table.append(("total", "", "", "", f"{network.parameter_count:,}", f"{network.multiply_adds:,}"))
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join(
            "  ".join([*map(str.ljust, row[:-2], widths), *map(str.rjust, row[-2:], widths[-2:])])
            for row in table
        )


def parse(text: str) -> ParsedNetwork:
    """Read Net# text. A mistake raises NetsharpError, whose message shows the line."""
    if not isinstance(text, str):
        raise NetsharpError(f"parse takes a script's text as a string, not {text!r:.60}")
    return ParsedNetwork(parse_script(text, filename="net"))
