"""Errors, notes and warnings are data, which each interface words in its own way."""

import ast
import pickle
import re
from pathlib import Path

import pytest

import netsharp
from netsharp.cli import terminal
from netsharp.errors import (
    Message,
    NetsharpError,
    NetsharpWarning,
    Option,
    Place,
    as_flag,
    message_of,
    reword,
    warn,
)

FLAG = re.compile(r"(?<![\w(-])--[A-Za-z][\w-]*+(?!:)")
"""A colon after it makes it a property in CSS."""
PLACE = Place("sales.csv", line=4, position=1, column="price", value="12,50")


@pytest.mark.parametrize(
    ("option", "in_python", "as_typed"),
    [
        (Option("split_by"), "split_by", "--split-by"),
        (Option("label", lead="pass"), "pass label=", "pass --label"),
        (Option("decimal", "comma", lead="pass"), 'pass decimal="comma"', "pass --decimal comma"),
        (
            Option("date_order", "dmy", "mdy"),
            'date_order="dmy" or date_order="mdy"',
            "--date-order dmy or --date-order mdy",
        ),
        (Option("category", 'Größe "EU"'), r'category="Größe \"EU\""', "--category 'Größe \"EU\"'"),
        (Option("header", True, False), "header=True or header=False", "--header or --no-header"),
        (Option("C", 0.5), "C=0.5", "--C 0.5"),
    ],
)
def test_each_interface_words_an_option(option, in_python, as_typed):
    assert (str(option), as_flag(option)) == (in_python, as_typed)


def test_an_error_keeps_its_place_and_options_through_a_pickle():
    option = Option("decimal", "comma", lead="pass")
    error = NetsharpError(PLACE, ": expected a number; " + Message(option))
    error.add_note(Message("see ", Option("sheet")))
    copy = pickle.loads(pickle.dumps(error))
    assert str(copy) == 'sales.csv line 4, column "price": expected a number; pass decimal="comma"'
    assert copy.args == (str(copy),)
    assert (copy.place, copy.options) == (PLACE, (option,))
    assert reword(copy.fault, as_flag) == "expected a number; pass --decimal comma"
    assert reword(copy.__notes__[0], as_flag) == "see --sheet"


def test_the_command_rewords_options_and_never_the_users_text(capsys):
    message = Message('found label="x" and --label; pass ', Option("label", "x"))
    terminal.show_error(NetsharpError(message))
    terminal.show_warning(NetsharpWarning(message))
    terminal.show_json({"notes": [message]})
    printed, worded = capsys.readouterr(), 'found label="x" and --label; pass --label x'
    assert printed.err == f"error: {worded}\nwarning: {worded}\n"
    assert "pass --label x" in printed.out


def test_a_faulty_cell_has_its_place_and_its_option(read_text):
    with pytest.raises(NetsharpError) as caught:
        read_text("label;price\nx;7\ny;1.200\n")
    assert caught.value.place == Place("t.csv", line=3, position=1, column="price", value="1.200")
    assert [(option.name, option.values) for option in caught.value.options] == [
        ("decimal", ("point", "comma"))
    ]


def test_only_the_command_line_names_flags():
    """Anywhere else, a message holds an Option. It may also quote a whole command, in backticks."""
    root, found = Path(netsharp.__file__).parent, []
    for path in root.rglob("*.py"):
        text = path.read_text("utf-8")
        words_flags = path.is_relative_to(root / "cli") or path == root / "errors.py"
        if words_flags or "ld.lld" in text or not FLAG.search(text):  # the linker has flags of its own
            continue
        nodes = list(ast.walk(ast.parse(text)))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            is_text = (
                isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
            )
            if is_text and FLAG.search(re.sub("`netsharp [^`]*(`|$)", "", node.value)):
                found.append(f"{path.relative_to(root)}:{node.lineno}")
    assert not found, " ".join(found)


def test_a_warning_keeps_its_options_but_has_a_plain_argument():
    with pytest.warns(UserWarning) as caught:
        warn("see ", Option("split_by"))
    warning = caught[0].message
    assert [type(x) for x in warning.args] == [str] and type(str(warning)) is str
    assert reword(message_of(warning), as_flag) == "see --split-by"
