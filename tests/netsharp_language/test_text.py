import pytest

from netsharp.errors import NetsharpError
from netsharp.frontends.netsharp import ScriptError, parse_script, read_script

TEXT = "// café\ninput X [3]; // the data\noutput Y [2] from X all;\n"


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("latin-1"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "\u2028").encode(),
        TEXT.replace(" ", "\xa0").encode(),
        TEXT.replace(" ", "\u200b ").encode(),
    ],
)
def test_files_as_editors_and_web_pages_leave_them(tmp_path, data):
    path = tmp_path / "net.nn"
    path.write_bytes(data)
    assert read_script(path).lower().parameter_count == 8
    assert parse_script(data.decode(errors="replace")).lower().parameter_count == 8


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_is_named(tmp_path, encoding):
    path = tmp_path / "net.nn"
    path.write_text(TEXT, encoding=encoding)
    with pytest.raises(ScriptError, match="not UTF-8") as caught:
        read_script(path)
    assert len(caught.value.diagnostics) == 1


@pytest.mark.parametrize("name", ["absent.nn", "."])
def test_an_unreadable_file(tmp_path, name):
    with pytest.raises(NetsharpError, match="cannot read the script"):
        read_script(tmp_path / name)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_line_numbers(errors_of, line_end):
    (error,) = errors_of("\ufeff" + TEXT.replace("from X", "from Z").replace("\n", line_end))
    assert (error.excerpt.line, error.excerpt.column) == (3, 19)


@pytest.mark.parametrize(
    "name", ["Hidden", "all", "max", "sigmoid", "Const", "_1", "Größe", "चित्र", "@input"]
)
def test_names(name):
    network = parse_script(f"const {name} = 2; input {name} {name}; output Y[1]from {name} all;").lower()
    assert (network.layers[0].name, network.layers[0].nodes) == (name.lstrip("@"), 2)


def test_composed_and_decomposed_accents_are_one_name():
    assert parse_script("input e\u0301 [1]; output Y [1] from \xe9 all;").lower().layers[0].name == "\xe9"
