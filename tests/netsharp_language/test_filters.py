import itertools
import random

import numpy as np
import pytest

from netsharp import graph as g
from netsharp.frontends.netsharp import ScriptError, filters, parse_script, write_script
from netsharp.graph.network import ParameterRole, RandomStart


def script(condition, source="[8]", destination="[8]", tail=";"):
    return f"""
        const {{ Table = [2, 0, 1]; Yes = true; s = 99; }}
        input X {source};
        output Y {destination} linear from X where (s, d) => {condition} {tail}
    """


@pytest.fixture
def kept(forward):
    """[destinations, sources]: which pairs a filter joins."""

    def pairs(*arguments):
        edges = parse_script(script(*arguments)).lower().layers[-1].multiply_adds
        network = parse_script(
            script(*arguments, tail=f"{{ Weights = {[1] * edges}; }}" if edges else ";")
        ).lower()
        return forward(network, np.eye(network.layers[0].nodes)).T == 1

    return pairs


def literally(condition, source, destination):
    def nodes(shape):
        return [node if len(shape) > 1 else node[0] for node in itertools.product(*map(range, shape))]

    return np.array([[condition(s, d) for s in nodes(source)] for d in nodes(destination)])


@pytest.mark.parametrize(
    ("condition", "source", "destination", "edges"),
    [("s[0] == d[0]", [4, 6], [4, 3], 72), ("abs(s - d) <= 1", [8], [8], 22)],
)
def test_published_edge_counts(condition, source, destination, edges):
    network = parse_script(script(condition, source, destination)).lower()
    assert network.parameter_count == edges + np.prod(destination)
    assert network.layers[-1].multiply_adds == edges


CONDITIONS = {
    "true": lambda s, d: True,
    "s[0] == d[0]": lambda s, d: s == d,
    "(s - d) % 2 == -1": lambda s, d: s < d and (d - s) % 2 == 1,
    "(s - d) / 3 == 0": lambda s, d: abs(s - d) < 3,
    "s / 2.0 == d": lambda s, d: s == 2 * d,
    "(s - 4.5) % 2 < -1": lambda s, d: s in (1, 3),
    "d != 0 && s % d == 0": lambda s, d: d != 0 and s % d == 0,
    "d == 0 or s / d > 1": lambda s, d: d == 0 or s // d > 1,
    "0 < d <= 8 / d": lambda s, d: d in (1, 2),
    "d < 3 ? s == Table[d] : !Yes": lambda s, d: d < 3 and s == [2, 0, 1][d],
    "s >= d && 2 ^ (s - d) == 4": lambda s, d: s - d == 2,
    "s != d != 3": lambda s, d: len({s, d, 3}) == 3,
    "s == d == 3": lambda s, d: s == d == 3,
    "(s < 2) == (d < 2)": lambda s, d: (s < 2) == (d < 2),
    "bittest(s - 4, d)": lambda s, d: bool((s - 4) >> d & 1),
    "[s, 1, 2, 3, 4, 5, d, -s][d] == 3": lambda s, d: [s, 1, 2, 3, 4, 5, d, -s][d] == 3,
    "[9, 8, 7, 6, s][d % 5] == 7": lambda s, d: [9, 8, 7, 6, s][d % 5] == 7,
    "(s < 4 ? Table : [7, 7, d])[2] == 1": lambda s, d: s < 4 or d == 1,
    "(s < 4 ? s : 0.5) / 2 == 1.5": lambda s, d: s == 3,
    "2^62 - 1 + s / 7 * 2^62 > 2^62 + d": lambda s, d: s == 7,
    "(-2^62 * 2 + s) % -1 == d": lambda s, d: d == 0,
}


@pytest.mark.parametrize("condition", CONDITIONS)
def test_condition(kept, condition):
    np.testing.assert_array_equal(kept(condition), literally(CONDITIONS[condition], [8], [8]))


def random_integer(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(["{s}", "{s}", "{d}", "{d}", "1", "2", "3", "-2", "2^61"])
    parts = [random_integer(rng, depth - 1) for _ in range(2)]
    form = rng.choice(
        [*(f"(%s {op} %s)" for op in ["+", "-", "*", "/", "%%", "^"]), "abs(%s - %s)", "-[%s, %s][{d}]"]
    )
    return form % tuple(parts)


def random_condition(rng, depth):
    if not depth:
        form = rng.choice(["%s < %s", "%s == %s", "%s != %s != {s}", "0 < %s <= %s", "bittest(%s, %s)"])
        return form % (random_integer(rng, 2), random_integer(rng, 1))
    form = rng.choice(["(%s && %s)", "(%s || %s)", "({s} > {d} ? %s : !(%s))"])
    return form % (random_condition(rng, depth - 1), random_condition(rng, depth - 1))


def test_random_conditions_mean_what_they_do_as_constants(kept, value_of):
    def or_error(function, *arguments):
        try:
            return function(*arguments).tolist()
        except ScriptError as error:
            return error.diagnostics[0]

    rng, outcomes = random.Random(0), []
    for _ in range(250):
        condition = random_condition(rng, rng.randint(0, 1))

        def as_constant(s, d, condition=condition):
            return value_of(condition.format(s=s, d=d), boolean=True) == 1

        found, expected = (
            or_error(kept, condition.format(s="s", d="d"), [3], [2]),
            or_error(literally, as_constant, [3], [2]),
        )
        if isinstance(found, list):
            assert found == expected, condition
        elif found.notes:  # otherwise the fault is in a constant part, which need not be reached
            assert not isinstance(expected, list), condition
        outcomes.append(isinstance(found, list))
    assert 50 < sum(outcomes) < 200


@pytest.mark.parametrize("block", [8, 16, 64])
def test_pairs_are_tested_in_blocks(kept, monkeypatch, block):
    monkeypatch.setattr(filters, "_BLOCK_PAIRS", block)
    expected = literally(lambda s, d: s[0] == d[2] and s[1] == d[0] + d[1], [3, 7], [2, 2, 3])
    np.testing.assert_array_equal(kept("s[0] == d[2] && s[1] == d[0] + d[1]", [3, 7], [2, 2, 3]), expected)


@pytest.mark.parametrize("density", [0.02, 0.05, 0.5])
@pytest.mark.parametrize("seed", range(8))
def test_random_filters_and_their_gradients(weight_gradients, density, seed):
    """Two layers share the weights, so that both uses must reach the gradient."""
    rng = np.random.default_rng(seed)
    sources, nodes = rng.integers(40, 90), rng.integers(2, 9)
    pairs = rng.random((nodes, sources)) < density
    pairs[0, 0] = True
    matrix = pairs * rng.normal(size=pairs.shape)
    bundle, copy = f"where (s, d) => Pairs[d * {sources} + s] == 1", "max pool { KernelShape = 1; }"
    text = f"""
        const Pairs = {pairs.ravel().astype(int).tolist()};
        input {{ L {sources}; R {sources}; }}
        hidden A {nodes} linear {{ Biases = {[1] * nodes};
          from L {bundle} {{ Weights = {matrix[pairs].tolist()}; }} }}
        hidden B {nodes} linear from R {bundle};
        output Y auto linear {{ from A {copy} from B {copy} }}
        share {{ A, B }}
    """
    rows, slopes = rng.normal(size=(3, 2 * sources)), rng.normal(size=(3, nodes))
    values, gradients = weight_gradients(text, rows, slopes)
    both = sum(np.hsplit(rows, 2))
    np.testing.assert_allclose(values, both @ matrix.T + 2, atol=1e-4)
    np.testing.assert_allclose(gradients["A_Weights"], (slopes.T @ both)[pairs], atol=1e-4)
    np.testing.assert_allclose(gradients["A_Biases"], 2 * slopes.sum(axis=0), atol=1e-4)


@pytest.mark.parametrize(
    ("condition", "shapes", "axis", "fans"),
    [
        ("s / 5 == d", {"weights": (20, 5), "sources": (20, 5)}, 1, (5, 1)),
        ("abs(s - d) <= 2", {"weights": (20, 5), "sources": (20, 5), "mask": (20, 5)}, 1, (5, 1)),
        ("s % 2 == d % 2", {"weights": (100, 20), "mask": (100, 20)}, 0, (50, 10)),
        ("d == 0 || s == d", {"weights": (100, 20), "mask": (100, 20)}, 0, (6, 2)),
    ],
)
def test_few_and_even_edges_become_a_list(condition, shapes, axis, fans):
    network = parse_script(script(condition, [100], [20])).lower()
    leaves = g.leaves.named_leaves([network.output], g.leaves.State)
    assert {name[2:]: leaf.shape for name, leaf in leaves.items()} == shapes | {"biases": (20,)}
    assert network.missing_weights == ["Y.weights", "Y.biases"]
    assert network.starts["Y.weights"] == RandomStart(
        *fans, "linear", mask="Y.mask" if "mask" in shapes else None
    )
    assert network.roles == {
        "Y.weights": ParameterRole((axis,), is_bias=False, feeds_hidden_layer=False),
        "Y.biases": ParameterRole((), is_bias=True, feeds_hidden_layer=False),
    }


def test_neighbours_that_share_their_sources_become_blocks(weight_gradients):
    pairs, rng = literally(lambda s, d: abs(s - 2 * d) <= 25, [200], [91]), np.random.default_rng(0)
    matrix = np.where(pairs, rng.normal(size=pairs.shape), 0)
    text = f"""
        input X 200;
        output Y 91 linear {{ Biases = {[0] * 91};
          from X where (s, d) => abs(s - 2 * d) <= 25 {{ Weights = {matrix[pairs].tolist()}; }} }}
    """
    assert parse_script(text).lower().starts["Y.weights"].shape == (6, 81, 16)
    rows, slopes = rng.normal(size=(3, 200)), rng.normal(size=(3, 91))
    values, gradients = weight_gradients(text, rows, slopes)
    np.testing.assert_allclose(values, rows @ matrix.T, atol=1e-4)
    np.testing.assert_allclose(gradients["Y_Weights"], (slopes.T @ rows)[pairs], atol=1e-4)


@pytest.mark.parametrize(
    ("condition", "joins"),
    [
        ("d == 7 || s == d", lambda s, d: (d == 7) | (s == d)),
        ("s % (d + 1) == 0", lambda s, d: s % (d + 1) == 0),
        ("d % 99 == 1 && s > d", lambda s, d: (d % 99 == 1) & (s > d)),
        ("d == 0 || abs(s - d) <= 20", lambda s, d: (d == 0) | (abs(s - d) <= 20)),
    ],
)
def test_nodes_with_many_edges_do_not_pad_the_others(weight_gradients, condition, joins):
    pairs, rng = joins(np.arange(430), np.arange(411)[:, None]), np.random.default_rng(0)
    starts = parse_script(script(condition, [430], [411])).lower().starts
    matrix = np.where(pairs, rng.normal(size=pairs.shape), 0)
    text = f"""
        input X 430;
        output Y 411 linear {{ Biases = {[0] * 411};
          from X where (s, d) => {condition} {{ Weights = {matrix[pairs].tolist()}; }} }}
    """
    given = parse_script(text).lower().starts
    tiers = [name for name in given if name.startswith("Y.weights_")]
    assert 0 < sum(given[name].size for name in tiers) < 4 * pairs.sum()
    for name in tiers:  # a random start leaves the places without an edge at zero
        mask = given[starts[name].mask] if starts[name].mask else 1
        np.testing.assert_array_equal(given[name] != 0, mask)
    rows, slopes = rng.normal(size=(3, 430)), rng.normal(size=(3, 411))
    values, gradients = weight_gradients(text, rows, slopes)
    np.testing.assert_allclose(values, rows @ matrix.T, atol=1e-4)
    np.testing.assert_allclose(gradients["Y_Weights"], (slopes.T @ rows)[pairs], atol=1e-4)


def test_a_filter_follows_an_automatic_size():
    parsed = parse_script(script("s % 2 == d", "auto", "auto"))
    assert [parsed.lower(features=n, targets=2).parameter_count for n in (4, 7, 4)] == [6, 9, 6]


def test_a_node_with_no_edge_is_warned_of():
    (warning,) = parse_script(script("s == d[0] + d[1]", [3], [2, 3])).warnings
    assert (warning.code, warning.message) == ("N051", "this filter leaves 1 of 6 nodes with no edge")
    assert "[1, 2]" in warning.help


def test_a_filter_that_keeps_nothing_has_no_weights_to_give(random_state):
    network = parse_script(script("false")).lower()
    assert (network.parameter_count, network.missing_weights) == (8, ["Y.biases"])
    assert "Weights" not in write_script(script("false"), random_state(network))


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("s[0] / d == 1", "division by zero"),
        ("s[1] / (d - 3.0) == 1", "this happens when `s` is [0, 0] and `d` is 3"),
        ("d > 0 || s[0] % d == 1", "division by zero"),
        ("Table[d] == 0", "there is no item 3 in a tuple of 3 integers"),
        ("s[2] == d", "indices run from 0 to 1"),
        ("d[1] == 0", "there is no item 1"),
        ("2 ^ (d - 1) == 1", "negative power"),
        ("d ^ 9 ^ 9 == 1", "64-bit"),
        ("d * 2^62 == 1", "64-bit"),
        ("2^62 + d + (2^62 - 7) > 0", "`d` is 7"),
        ("(-2^62 * 2 + d) / -1 == 1", "64-bit"),
        ("abs(-2^62 * 2 + d) == 1", "64-bit"),
        ("-(-2^62 * 2 + d) == 1", "64-bit"),
        ("(d - 1) ^ 0.5 > 1", "not a finite real"),
        ("bittest(1, d * 10)", "no bit 70"),
        ("d > 99 && 1 / 0 == d", "division by zero"),
        ("s == d", "pick one, as in `s[0]`"),
        ("d", "expected `true` or `false`, found an integer"),
        ("1", "expected `true` or `false`, found an integer"),
        ("d + Yes > 0", "expected a number, found a Boolean"),
        ("Table[d / 2.0] == 0", "expected an integer, found a real"),
        ("Table == d", "found a tuple"),
        ("(d + 1)[0] == 0", "expected a tuple"),
        ("d > 1 ? true : 0", "both Booleans or both numbers"),
        ("[d, true][0]", "both Booleans and numbers"),
        ("abs(d, d) == 1", "takes 1 argument"),
        ("min(d, 1) == 1", "no function is named `min`"),
        ("floats_from_bytes(d)[0] == 1", "takes a string"),
        ('d == "one"', "a string can only be"),
        ("d == Tabel[0]", "`Table` is declared on line 2"),
        ("d == 0 { Weights = [1]; }", "`X => Y` keeps 8 edges and needs 8 weights, but this tuple has 1"),
        ("d == 0; hidden H 8 from X where (s, d) => d == 1; share { H, Y }", "the same edges"),
        ("d == 0; hidden H 8 from X where (i, i) => true", "both named `i`"),
    ],
)
def test_one_mistake_gives_one_error(errors_of, condition, message):
    (error,) = errors_of(script(condition, [2, 4]))
    assert message in str(error)
