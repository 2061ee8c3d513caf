"""`netsharp.parse`, which gives a Net# script to look at and to run without training it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import Script, parse_script
from netsharp.graph import Array
from netsharp.model.heads import fed
from netsharp.model.inputs import as_dataset
from netsharp.model.predictor import Predictor, features_input
from netsharp.training.recipes.initialisation import initial_state
from netsharp.views.diagram import diagram_file
from netsharp.views.layers import boxes_of_script
from netsharp.views.measures import aligned, layer_table


@dataclass(frozen=True, eq=False)
class ParsedNetwork:
    """A checked script. It also serves as the `net` of an estimator."""

    script: Script

    def eval(self, rows: Any, *, classes: int | None = None, seed: int = 0) -> Array:
        """Returns the output layer's values, [rows, nodes], for rows of features that are not scaled.

        Weights that the script doesn't give are random, from `seed`. `classes` sizes an `auto` output.
        """
        features = as_dataset(rows).features
        network = self.script.lower(features=features.shape[1], classes=classes)
        (output,) = fed([network.output], network, features_input(features.shape[1]))
        state = initial_state(network, np.random.default_rng(seed))
        return Predictor({"output": output}, state).run(features)["output"]

    def summary(self, *, features: int | None = None, classes: int | None = None) -> str:
        """Returns a table of the layers. `features` and `classes` size an `auto` input and output."""
        network = self.script.lower(features=features, classes=classes)
        return "\n".join(aligned(layer_table(network)))

    def _repr_svg_(self) -> str:
        """Returns the diagram that a notebook shows."""
        return diagram_file(boxes_of_script(self.script))


def parse(text: str) -> ParsedNetwork:
    """Read Net# text. A mistake raises NetsharpError, whose message shows the line."""
    if not isinstance(text, str):
        raise NetsharpError(f"parse takes a script's text as a string, not {text!r:.60}")
    return ParsedNetwork(parse_script(text, filename="net"))
