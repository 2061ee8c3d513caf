import json
import re

import numpy as np
import pytest

from netsharp.backends.reference import evaluate
from netsharp.frontends.netsharp import ScriptError, parse_script, write_script
from netsharp.graph import batch_input, gradients, name_of, parameters, reduce_sum


@pytest.fixture
def errors_of():
    """The diagnostics of a script that must be refused."""

    def errors(text, **sizes):
        with pytest.raises(ScriptError) as caught:
            parse_script(text, "net.nn").lower(**sizes)
        return caught.value.diagnostics

    return errors


@pytest.fixture
def forward():
    """A network's output for some rows. Parameters without given values are zero."""

    def run(network, rows):
        arrays = {name_of(leaf): np.zeros(leaf.shape) for leaf in parameters([network.output])}
        arrays |= {name: start for name, start in network.starts.items() if isinstance(start, np.ndarray)}
        arrays[name_of(network.features)] = np.asarray(rows)
        return evaluate([network.output], arrays)[0]

    return run


@pytest.fixture
def random_state():
    """A network's state with random values for all that has none, biases too. Masked places stay zero."""

    def state(network):
        rng, missing = np.random.default_rng(0), network.missing_weights
        leaves = [leaf for leaf in parameters([network.output]) if name_of(leaf) in missing]
        drawn = {name_of(x): rng.normal(0, 0.3, x.shape).astype(np.float32) for x in leaves}
        masks = {name: start.mask for name in drawn if not (start := network.starts[name]).is_bias}
        return network.starts | {
            name: x * network.starts.get(masks.get(name), 1) for name, x in drawn.items()
        }

    return state


@pytest.fixture
def weight_gradients():
    """A script's output, and the gradients of sum(output * slopes) as the tuples of a written script."""

    def differentiate(text, rows, slopes):
        network = parse_script(text).lower()
        leaves = parameters([network.output])
        total = reduce_sum(network.output * batch_input("slopes", slopes.shape[1:]))
        arrays = network.starts | {"features": rows, "slopes": slopes}
        output, *found = evaluate([network.output, *gradients(total, leaves)], arrays)
        written = write_script(text, dict(zip(map(name_of, leaves), found, strict=True)))
        tuples = re.findall(r"const (\w+_\w+) = (.*?);", written, re.DOTALL)
        tuples = {name: json.loads(numbers) for name, numbers in tuples}
        # A place in an array that stands for no edge must get no gradient.
        assert sum(map(np.count_nonzero, found)) == sum(map(np.count_nonzero, tuples.values()))
        return output, tuples

    return differentiate


@pytest.fixture
def value_of():
    """An expression's value, read back as a bias: a Boolean comes out as 1 or 0."""

    def value(expression, declarations="", boolean=False):
        item = "Value ? 1 : 0" if boolean else "Value"
        layers = f"input X 1; output Y 1 {{ Biases = [{item}]; from X all; }}"
        script = parse_script(f"const Value = {expression}; {layers} {declarations}")
        return script.lower().starts["Y.biases"].item()

    return value
