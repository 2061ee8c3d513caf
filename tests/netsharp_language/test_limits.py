import random

import pytest
from netsharp_language.fuzzing import SEEDS, check, mutated

from netsharp.frontends.netsharp import ScriptError, limits, parse_script, script

NET = "input X [3]; output Y [2] from X all;"


def layer_chain(count):
    hidden = "".join(f"hidden L{n + 1} [1] from L{n} all;" for n in reversed(range(count - 2)))
    return f"output Y [1] from L{count - 2} all; {hidden} input L0 [1];"


OVER_A_LIMIT = {
    "parentheses": "const A = " + "(" * 5000,
    "brackets": "const A = " + "[" * 5000,
    "signs": "const A = " + "-" * 5000 + "1;",
    "powers": "const A = " + "1^" * 5000 + "1;",
    "indices": "const A = B" + "[0]" * 5000 + ";",
    "calls": "const A = " + "abs(" * 5000,
    "conditions": "const A = " + "true ? 1 : " * 5000 + "1;",
    "name": "const " + "A" * 5000,
    "tokens": ";" * (limits.MAX_TOKENS + 1),
    "layers": layer_chain(limits.MAX_LAYERS + 1),
    "bundles": "input X 1; output Y 1 {" + "from X all;" * (limits.MAX_BUNDLES + 1) + "}",
    "shares": NET + "share { Y, Y }" * limits.MAX_SHARED_ITEMS,
    "dimensions": NET + "input Z [" + "9, " * 5000 + "];",
    "nodes": NET + "input Z [2^62, 2^62];",
    "weights": "input X [10^6]; output Y [10^6] from X all;",
    "kernels": "input X [10^7]; output Y auto from X convolve { KernelShape = 99; Sharing = false; }",
    "cells": "input X [10^7]; output Y auto from X max pool { KernelShape = 10^6; }",
    "pairs": "input X [10^5]; output Y [10^5] from X where (s, d) => s == d;",
    "pairs in all": "input X 20000; output Y 20000 {" + "from X where (s, d) => s == d;" * 9 + "}",
    "steps": "input X 10000; output Y 10000 from X where (s, d) => " + "s + " * 500 + "1 == d;",
    "comparisons": "input X 1; output Y 1 from X where (s, d) => " + "s != " * 9000 + "d;",
}


@pytest.mark.parametrize("case", OVER_A_LIMIT)
def test_a_script_over_a_limit_is_refused(errors_of, case):
    (error,) = errors_of(OVER_A_LIMIT[case])
    assert error.code == "N003"
    assert "limit of" in error.message


def test_a_huge_file_is_not_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(script, "MAX_CHARACTERS", 100)
    path = tmp_path / "net.nn"
    path.write_text(NET + " " * 1000)
    with pytest.raises(ScriptError, match="limit of 100 characters"):
        script.read_script(path)


def test_the_deepest_expression_fits_the_stack(value_of):
    expression = "1"
    for _ in range(limits.MAX_NESTING - 1):
        expression = f"false || true && 1 == 0 + 1 * [{expression}][0] ^ 1 ? 1 : 0"
    assert value_of(expression) == 1


def test_the_deepest_condition_fits_the_stack():
    condition = "s"
    for _ in range(limits.MAX_NESTING - 2):
        condition = f"false || true && 1 == 0 + 1 * [{condition}][0] ^ 1 ? 1 : 0"
    network = parse_script(f"input X 3; output Y 1 from X where (s, d) => ({condition}) == 1;").lower()
    assert network.layers[-1].multiply_adds == 1


def test_long_sums_and_chains_of_constants(value_of):
    assert value_of("+".join(["1"] * 5000)) == 5000
    assert (
        value_of("C0", "".join(f"const C{n} = C{n + 1} + 1;" for n in range(5000)) + "const C5000 = 0;")
        == 5000
    )


def test_a_long_cycle_gives_one_short_error(errors_of):
    (error,) = errors_of(NET + "".join(f"const C{n} = C{(n + 1) % 5000} + C0;" for n in range(5000)))
    assert len(str(error)) < 500


def test_the_longest_chain_of_layers():
    assert parse_script(layer_chain(limits.MAX_LAYERS)).lower().parameter_count == 2 * (limits.MAX_LAYERS - 1)


@pytest.mark.slow
def test_mutated_scripts_lower_or_give_a_script_error():
    rng = random.Random(0)
    assert all(check(seed) for seed in SEEDS)
    assert sum(check(mutated(rng.choice(SEEDS), rng)) for _ in range(1000)) > 20
