import base64

import numpy as np
import pytest

from netsharp.frontends.netsharp import parse_script

NET = "input X [1]; output Y [1] from X all;"

# fmt: off
NUMBERS = {
    "5 * 13^2": 845, "2^3^2": 512, "-2^2": -4, "(-2)^2": 4, "0^0": 1, "2.0^-1": 0.5, "9^0.5": 3,
    "(-1)^9999999999": -1, "1 + 2 * 3 - 4": 3, "10 - 3 - 2": 5, "2 * 7 / 2 % 4": 3, "- -3": 3,
    "7 / 2": 3, "-7 / 2": -3, "7 / -2": -3, "-7 / -2": 3, "7 / 2.0": 3.5, "7f / 2": 3.5,
    "7 % 2": 1, "-7 % 2": -1, "7 % -2": 1, "-7.5 % 2": -1.5,
    "0x1F": 31, "0X1e+5": 35, "12UL": 12, "0xfflu": 255, "007": 7, ".5": 0.5, "1.5E+3": 1500, "25e-2d": 0.25,
    "false ? 1 : true ? 2 : 3": 2, "true ? 1 : 1 / 0": 1, "[4, 5, 6,][1 + 1]": 6, "[7, 0.5][0] / 2": 3.5,
    "[7, 1, 1, 1, 1][0] / 2": 3, "[7, 1, 1, 1, 1.0][0] / 2": 3.5, "[7, 1, 1, 1, 1f][0] / 2": 3.5,
    "[1, 2, 3, 4, 55 - 1, 6][4]": 54, "[1, 2, 3, 4, -2^2][4]": -4, "[1, 2, 3, 4, 0x10][4]": 16,
    "[1, 2, 3, 4, 9007199254740993][4] % 10": 3, "abs(-3) / 2": 1, "abs(-1.5)": 1.5, "1 /*2*/ + //3\n 4": 5,
    r'floats_from_bytes("\x41\u0041\U00000043APw==")[0]': 1, 'floats_from_bytes(@"AACA\n  Pw==")[0]': 1,
}
BOOLEANS = {
    "0 <= 3 < 4": True, "0 <= 4 < 4": False, "3 > 2 >= 2": True, "1 == 1 == 1.0": True, "1 == 1 == 2": False,
    "1 != 2 != 3": True, "1 != 2 != 1": False, "1 = 1": True, "1 <> 1": False, "(1 < 2) == true": True,
    "true || false && false": True, "true and not true or false": False, "not false == true": True,
    "false && 1 / 0 == 0": False, "true || 1 / 0 == 0": True, "True && !False": True,
    "bittest(5, 0)": True, "bittest(5, 1)": False, "bittest(-1, 63)": True, "[true, false][1]": False,
}
# fmt: on


@pytest.mark.parametrize(("expression", "expected"), NUMBERS.items())
def test_number(value_of, expression, expected):
    assert value_of(expression) == expected


@pytest.mark.parametrize(("expression", "expected"), BOOLEANS.items())
def test_boolean(value_of, expression, expected):
    assert value_of(expression, boolean=True) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "division by zero"),
        ("1.5 % 0", "division by zero"),
        ("2 ^ -1", "negative power"),
        ("9^9^9", "64-bit"),
        ("2^62 * 2", "64-bit"),
        ("-(-2^62 * 2)", "64-bit"),
        ("9223372036854775808", "64 bits"),
        ("9.0^9^9", "not a finite real"),
        ("(-8)^0.5", "not a finite real"),
        ("1e999", "too large"),
        ("[1, 2, 3, 4, 1e999]", "item 4 of this tuple"),
        ("[1e39]", "32-bit real"),
        ("1 + true", "expected a number, found the Boolean true"),
        ("1 && true", "found the integer 1"),
        ("1 ? 2 : 3", "expected `true` or `false`"),
        ("1 == true", "expected a number"),
        ("not 1 == 2", "expected `true` or `false`"),
        ("1 < 2 > 0", "cannot be chained"),
        ("1 == 1 != 2", "cannot be chained"),
        ("[1, 2] * 2", "found a tuple of 2 integers"),
        ("[1] == [1]", "item by item"),
        ("[[1, 2], 3]", "cannot hold another"),
        ("[1, true]", "both Booleans and numbers"),
        ("[]", "expected a value"),
        ("[1, 2][2]", "from 0 to 1"),
        ("[1, 2][-1]", "no item -1"),
        ("[1, 2][0.0]", "expected an integer"),
        ("3[0]", "expected a tuple"),
        ("abs(1, 2)", "takes 1 argument, but has 2"),
        ("bittest(1, 64)", "no bit 64"),
        ("bitest(1, 2)", "did you mean `bittest`?"),
        ('open("weights.bin")', "no function is named `open`"),
        ('"text"', "can only be the argument"),
        ("floats_from_bytes(1)", "takes a string"),
        ('floats_from_bytes("é")', "not base64"),
        ('floats_from_bytes("AAAA")', "3 bytes"),
        ('floats_from_bytes("AADAfw==")', "nan"),
        (r'floats_from_bytes("\q")', "not an escape"),
        (r'floats_from_bytes("\UFFFFFFFF")', "not an escape"),
        ("param", "not supported"),
        ('param("Size")', "not supported"),
        ("1.", "`1.0`"),
        ("true ? 1 : Missing", "no constant is named `Missing`"),
        ("T", "const T = true;"),
        ("A + 1", "`A` depends on itself"),
    ],
)
def test_bad_expression_gives_one_error(errors_of, expression, message):
    (error,) = errors_of(f"const A = {expression}; const UsesA = A; {NET}")
    assert message in str(error)


def test_constants_may_come_in_any_order(value_of):
    assert value_of("B + 1", "Const { B = C * 2; C = 3; }") == 7


def test_constants_and_layers_have_separate_names(value_of):
    assert value_of("X + Y", "const { X = 1; Y = 2; }") == 3


def test_a_script_may_define_capitalised_booleans(value_of):
    assert value_of("True", "const True = 5;") == 5


@pytest.mark.parametrize("separator", [", ", ",\r\n\t", " ,\xa0", ", /* next */ "])
def test_a_long_tuple_keeps_every_bit(separator):
    rng = np.random.default_rng(0)
    weights = (rng.normal(size=9000) * 10.0 ** rng.integers(-30, 30, 9000)).astype(np.float32)
    literal = separator.join(str(weight) + "f" * (index % 7 == 0) for index, weight in enumerate(weights))
    text = f"input X [9000]; output Y [1] from X all {{ Weights = [{literal}]; }}"
    np.testing.assert_array_equal(parse_script(text).lower().starts["Y.weights"][:, 0], weights)


def test_weights_from_bytes():
    weights = np.random.default_rng(0).normal(size=(2, 3)).astype("<f4")
    encoded = base64.b64encode(weights.tobytes()).decode()
    text = f'input X [3]; output Y [2] from X all {{ Weights = floats_from_bytes("{encoded}"); }}'
    np.testing.assert_array_equal(parse_script(text).lower().starts["Y.weights"], weights.T)
