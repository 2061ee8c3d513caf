import pickle
import re
from textwrap import dedent

import pytest

from netsharp.frontends.netsharp import ScriptError, parse_script

INPUT = "input X [3];\n"
NET = INPUT + "output Y [2] from X all;\n"
PAIR = INPUT + "hidden { A [2] from X all; B [2] from X all; }\noutput Y [2] { from A all; from B all; }\n"
COMMENTED = """\
// Sizes
const { Side = 28; // in pixels
  Classes = 10; }
// The picture
input Picture [Side, Side];
// One hidden layer
hidden H [100] tanh { // its only bundle
  from Picture all; }
// The answer
output Digit [Classes] softmax from H all;
"""


def rendered(diagnostics):
    return str(ScriptError(diagnostics)) + "\n"


def test_a_misspelt_layer(errors_of):
    text = "input Pixels [784];\nhidden H [200] from Pixles all;\noutput Y [10] from H all;"
    assert rendered(errors_of(text)) == dedent("""\
        error[N012]: no layer is named `Pixles`
          net.nn:2:21 | hidden H [200] from Pixles all;
                      |                     ^^^^^^
        help: `Pixels` is declared on line 1
    """)


def test_a_far_spelling_is_not_suggested(errors_of):
    (error,) = errors_of("input Pixels [784]; output Y [10] from Words all;")
    assert error.help == "choose from `Pixels`"


def test_independent_errors_come_together_in_order(errors_of):
    text = """\
        output Y [2] relu from H all;
        hidden H [Size] from X all
        input X [3 +];
        const Size = 1 / 0;
        hidden G [2] { from X al; from X all { Weights = ; } }
    """
    found = [(error.code, error.excerpt.line) for error in errors_of(text)]
    assert found == [("N013", 1), ("N002", 2), ("N002", 3), ("N021", 4), ("N002", 5), ("N002", 5)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no input layer"),
        (INPUT, "no output layer"),
        ("label,a,b\n1,2,3\n", "expected `const`, `input`"),
        (INPUT + "Output Y [2] from X all;", "did you mean `output`?"),
        (INPUT + "output Y [2] form X all;", "did you mean `from`?"),
        (INPUT + "output Y [2] from X all", "expected `;` after `all`"),
        (INPUT + "output Y [2] from X max {}", "expected `pool`"),
        (INPUT + "output Y [2] from X, X all;", "a bundle of its own"),
        (INPUT + "output Y [2] from X all; from X all;", "puts them in braces"),
        (INPUT + "output Y [2] {\nfrom X all;", "the `{` on line 2 is never closed"),
        (INPUT + "output Y [2] from X where s == d;", "(s, d) => condition"),
        (INPUT + "output Y [2] from X where (s, d) =&gt; s == d;", "HTML escape"),
        (INPUT + "output Y tanh from X all;", "size comes before its function"),
        (INPUT + "output Y tanh [2] from X all;", "straight after the name"),
        (INPUT + "output Y [auto] from X all;", "takes no brackets"),
        (INPUT + "output output [2] from X all;", "`@output`"),
        (INPUT + "output Y [2] ReLU from X all;", "Net# calls it `rlinear`"),
        (INPUT + "output Y [2] sofmax from X all;", "did you mean `softmax`?"),
        (INPUT + "output Y [1] softmax from X all;", "always gives 1"),
        (INPUT + "output Y [2, 0] from X all;", "must be positive"),
        (INPUT + "output Y [4 / 2.0] from X all;", "expected integers"),
        (INPUT + "output Y [28x28] from X all;", "`28, 28`"),
        (INPUT + "output Y [2] { }", "nothing feeds `Y`"),
        (INPUT + "output Y [2] { from X all; from Y all; }", "cannot feed"),
        (INPUT + "output Y [2] { from Z all; from Z all; }", "no layer is named `Z`"),
        (INPUT + "output Y [2] { from X all; Biases = [1]; }", "needs 2 biases, but this tuple has 1"),
        (INPUT + "output Y [1] { from X all; Biases = 1; }", "expected a tuple of numbers"),
        (INPUT + "output Y [1] { from X all; Biases = [1]; Biases = [1]; }", "declared twice"),
        (INPUT + "output Y [1] { from X all; Weights = [1, 2, 3]; }", "goes in the braces of"),
        (INPUT + "output Y [1] from X all { weights = [1, 2, 3]; }", "did you mean `Weights`?"),
        (
            INPUT + "output Y [2] { Biases = [1, 2]; from X max pool { KernelShape = [2]; } }",
            "`Y` has no biases",
        ),
        (NET + "input Z [2] from X all;", "only a name and a size"),
        (NET + "input { A auto; B auto; }", "only one input"),
        (NET + "input X [3];", "the first is on line 1"),
        (NET + "const { A = 1; A = 1; }", "constant `A` is declared twice"),
        (NET + "output Z [2] from Y all;", "second output"),
        (NET + "hidden H [2] from H all;", "`H` is fed by itself"),
        (NET + "hidden { A 2 from B all; B 2 from A all; }", "`A` is fed by `B`, which is fed by `A`"),
        (NET + "param Size = 3;", "not supported"),
        (NET + "/* open", "comment is never closed"),
        (NET + 'const A = floats_from_bytes("AAAA);', "string is never closed"),
        (NET + "const A = floats_from_bytes(\u201cAAAA\u201d);", 'write `"` instead'),
        (NET + "const A = [\u22121, \u22122];", "write `-` instead"),
        (NET + "const A = 1\uff1b", "write `;` instead"),
        (NET + "const A = true & false;", "write `&&` instead"),
        ("# one\n# it's two\n" + NET, "write `//`"),
        (PAIR + "share { A }", "two or more items"),
        (PAIR + "share { A, A }", "already in the list"),
        (PAIR + "share { A, C }", "no layer is named `C`"),
        (PAIR + "share { A, 1 => B }", "cannot mix"),
        (PAIR + "share { A, X }", "`X` is an input"),
        (PAIR + "share { A, Y }", "`Y` has 2 bundles"),
        (PAIR + "share { X => A, X => Y }", "no bundle from `X`"),
        (PAIR + "share { X => A, A => Y }", "`A => Y` joins 2 nodes to 2"),
        (PAIR + "hidden C 5 from X all; share { A, C }", "the same sizes"),
        (PAIR + "hidden C 2 { from X all; from X all; } share { X => A, X => C }", "2 bundles from `X`"),
        (PAIR + "hidden C 2 from X max pool { KernelShape = [2]; } share { A, C }", "no weights to share"),
        (PAIR + "hidden C 2 from X convolve { KernelShape = [2]; } share { A, C }", "different kinds"),
        (
            PAIR + "hidden C 2 from X convolve { KernelShape = [2]; } share { 1 => A, 1 => C }",
            "no biases to share",
        ),
        (
            NET
            + "hidden { A 1 { Biases = [1]; from X all; } B 1 { Biases = [2]; from X all; } } share { A, B }",
            "different values",
        ),
    ],
)
def test_one_mistake_gives_one_error(errors_of, text, message):
    (error,) = errors_of(text)
    assert message in str(error)


def test_losing_any_symbol_gives_one_error(errors_of):
    text = f"const {{ N = (1 + 2) * 3; W = [1.5, 2.5]; }}\n{PAIR}share {{ X => A, X => B }}"
    for symbol in re.finditer(r"=>|[^\w\s.]", text):
        assert len(errors_of(text[: symbol.start()] + " " + text[symbol.end() :])) == 1, symbol


@pytest.mark.parametrize("joint", [" ", ""])
def test_a_script_on_one_line(errors_of, joint):
    (error,) = errors_of(COMMENTED.replace("\n", joint))
    assert "inside a `//` comment" in error.message
    assert "line breaks" in error.help


@pytest.mark.parametrize("comment", [line for line in COMMENTED.splitlines() if "//" in line])
def test_one_lost_line_break(errors_of, comment):
    assert "lost its line breaks" in str(errors_of(COMMENTED.replace(comment + "\n", comment + " "))[0])


@pytest.mark.parametrize(
    "text",
    [
        INPUT + "// the output layer [10 classes] comes later; see the notes",
        "// X [3] is the data\noutput Y [2] from X all;",
    ],
)
def test_prose_in_a_comment_is_not_blamed(errors_of, text):
    (error,) = errors_of(text)
    assert "comment" not in str(error)


@pytest.mark.parametrize(
    ("line", "shown", "indent"),
    [
        ("\toutput Y 1 from Z all;", "    output Y 1 from Z all;", 20),
        ("output 画像 1 from Z all;", "output 画像 1 from Z all;", 19),
        ("output e\u0301 1 from Z all;", "output e\u0301 1 from Z all;", 16),
        ("/*\x1b[2J*/output Y 1 from Z all;", "/*\\x1b[2J*/output Y 1 from Z all;", 27),
    ],
)
def test_the_caret_lines_up_in_a_terminal(errors_of, line, shown, indent):
    text, caret = (row.split(" | ")[1] for row in str(errors_of(INPUT + line)[0].excerpt).splitlines())
    assert (text, caret) == (shown, " " * indent + "^")


def test_a_long_line_is_cut_round_the_caret(errors_of):
    (error,) = errors_of(f"{NET}const W = [{'1, ' * 9000}Oops, {'1, ' * 9000}];")
    text, caret = str(error.excerpt).splitlines()
    assert len(text) < 130
    assert text.count("...") == 2
    assert text.index("Oops") == caret.index("^^^^")


def test_errors_stop_at_twenty(errors_of):
    errors = errors_of(NET + "".join(f"const A{n} = 1 / 0;" for n in range(50)))
    assert len(errors) == 20
    assert rendered(errors).endswith("stopped after 20 errors\n")


def test_errors_and_scripts_survive_pickling(errors_of):
    error = ScriptError(errors_of(INPUT + "output Y [0] relu from X all;"))
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.diagnostics) == (str(error), error.diagnostics)
    assert pickle.loads(pickle.dumps(parse_script(PAIR + "share { A, B }"))).lower().parameter_count == 18
