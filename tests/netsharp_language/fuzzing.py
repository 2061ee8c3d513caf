"""Fuzzes the parser, the lowering and the writer. It needs the `fuzz` extra:

    PYTHONPATH=tests python -m netsharp_language.fuzzing -max_total_time=600 [CORPUS_FOLDER]

Other options are libFuzzer's. An input that breaks something is saved, and is the script itself, in UTF-8.
"""

import random
import re
import sys
from math import prod

import numpy as np

SEEDS = [
    """
    const { N = 2 * 3 - 0x0 ^ 1; W = [1, -2.5, 3e0, 4f, 5, 6]; Z = floats_from_bytes("AACAPw=="); }
    input { L [N]; R auto; } // two runs of features
    hidden { A [2, 2] tanh from L all; B [W[0] < 2 && !bittest(N, 0) ? 4 : abs(-N % 4)] { from R all; } }
    hidden C 1 rlinear { Biases = Z; from L all { Weights = W; } } /* a skip connection */
    output Y auto { from A all; from B all; from C all; }
    share { A, B } share { L => A, R => B } share { 1 => C, 1 => Y }
    """,
    """
    input X [2, 2, 3];
    hidden C auto tanh from X convolve { KernelShape = [1, 2, 2]; Sharing = [false, true, true];
      MapCount = 2; }
    hidden D [4, 1, 2] from X convolve { KernelShape = [1, 2, 2]; Sharing = [false, true, true];
      MapCount = 2; }
    hidden P auto from C max pool { InputShape = [8]; KernelShape = [3]; Stride = [2]; Padding = true; }
    hidden M [4] { from D mean pool { InputShape = [8]; KernelShape = [2]; Stride = [2]; } from P all; }
    output Y 1 from M convolve { KernelShape = [4]; Weights = [1, 2, 3, 4, 5]; }
    share { C, D }
    """,
    """
    input X auto;
    hidden N auto from X response norm { KernelShape = [3]; LowerPad = [1]; UpperPad = [1];
      Alpha = 0.5; Beta = 1; Offset = 2; AvgOverFullKernel = false; }
    hidden C auto softmax from N convolve { InputShape = [3, 4]; KernelShape = [2, 1]; MapCount = [1, 2];
      Sharing = false; }
    output Y [2] from C all;
    """,
    """
    const T = [2, 0, 1];
    input X [3, 4];
    hidden A [3] from X where (s, d) => s[0] == T[d] && (s[1] - d) % 2 != 0 || d > 0 && 4 / d < s[1] ^ 2;
    hidden B [12] from X where (s, d) => 0 <= s[0] * 4 + s[1] - d[0] < 1 ? !bittest(d, 3) : abs(-d) == 0.5;
    output Y [2] { from A where (a, b) => [a, 1, 2, 3, 4, b][a] >= b;
      from B where (s, d) => s == d { Weights = [1, 2]; } }
    """,
]
EDGE_CASES = [
    "@",
    "#",
    "\\",
    "\0",
    "\u0301",
    "\ud800",
    "²",
    "9" * 19,
    "2^62",
    "-1",
    "0",
    "1e38",
    "2^31",
    "@input",
]
_MOST_VALUES = 20_000


def words_of(text):
    return re.findall(r"\s+|[\w.]+|=>|[=!<>]=|&&|\|\||//|.", text, re.DOTALL)


_VOCABULARY = [word for seed in SEEDS for word in words_of(seed) if word.strip()] + EDGE_CASES


def _family(word):
    if word[0].isdigit() or word in ("-1", "true", "false"):
        return "literal"
    return (
        "operator"
        if word in "+ - * / % ^ == != <= >= && ||"
        else (word[0].isupper(), word.isalpha(), len(word) > 1)
    )


def mutated(text, rng):
    """Most changes swap a word for one of its kind, so that the script still parses and goes deeper."""
    words = words_of(text) or [" "]
    for _ in range(rng.randint(1, 3)):
        at, choice = rng.randrange(len(words)), rng.random()
        if choice < 0.7 and words[at].strip():
            words[at] = rng.choice([w for w in _VOCABULARY if _family(w) == _family(words[at])] or [" "])
        elif choice < 0.85:
            words[at : at + rng.randint(0, 2)] = rng.choices(_VOCABULARY, k=rng.randint(1, 2))
        else:
            donor = words_of(rng.choice(SEEDS))
            start = rng.randrange(len(donor))
            words[at : at + rng.randint(0, 12)] = donor[start : start + rng.randint(1, 12)]
    return "".join(words)


def check(text):
    """Whether the script lowers. If so it must run, and be written out as a script that computes the same."""
    from netsharp import graph as g
    from netsharp.backends.reference import evaluate
    from netsharp.frontends.netsharp import ScriptError, parse_script, write_script
    from netsharp.training.recipes.initialisation import initial_state

    try:
        script = parse_script(text)
        network = script.lower(features=12, classes=2)
    except ScriptError as error:
        assert all(line.isprintable() for line in str(error).split("\n"))
        return False
    assert network.output.shape in ((g.BATCH, 1), (g.BATCH, 2))
    slopes = g.gradients(g.reduce_sum(network.output), g.parameters([network.output]))
    if all(abs(prod(node.shape)) <= _MOST_VALUES for node in g.walk([network.output, *slopes])):
        rng = np.random.default_rng(0)
        state, rows = initial_state(network, rng), {"features": rng.normal(size=(2, 12))}
        copy = parse_script(write_script(script, state, features=12, classes=2)).lower()
        assert not copy.missing_weights
        expected = evaluate([network.output], state | rows)
        np.testing.assert_array_equal(evaluate([copy.output], copy.starts | rows), expected)
    return True


def main():
    import atheris

    with atheris.instrument_imports(include=["netsharp.frontends"]):
        from netsharp.frontends.netsharp import filters, shapes
    # Scripts just under the real limits are legal but slow.
    filters.MAX_PAIRS, shapes.MAX_WEIGHTS = 2_000_000, 2_000_000

    def mutate(data, most_bytes, seed):
        rng = random.Random(seed)
        if len(data) < 20 or rng.random() < 0.02:
            data = rng.choice(SEEDS).encode()
        if rng.random() < 0.2:
            return atheris.Mutate(data, most_bytes)
        return mutated(data.decode(errors="replace"), rng).encode(errors="replace")[:most_bytes]

    atheris.Setup(sys.argv, lambda data: check(data.decode(errors="replace")), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
