"""Text in another encoding, and JSON."""

import gzip
import json

import numpy as np
import pytest

from netsharp.errors import NetsharpError

ROWS = [
    {"größe": 1.5, "ort": "Köln", "label": "ja"},
    {"größe": None, "ort": "Bonn", "label": "nö"},
    {"ort": "Köln", "label": "ja", "größe": 3},
]
CSV = "größe;ort;label\r\n1,5;Köln;ja\r\n;Bonn;nö\r\n3;Köln;ja\r\n"
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
FILES = {
    "cp1252": (CSV.encode("cp1252"), "cp1252"),
    "UTF-16": (CSV.replace(";", "\t").encode("utf-16"), "UTF-16"),
    "compressed": (gzip.compress(CSV.encode("latin-1")), "latin-1"),
    "JSON Lines": (LINES, None),
    "untidy JSON Lines": ("\ufeff" + LINES.replace("\n", "\r\n\r\n"), None),
    "with NaN and text": (LINES.replace("null", "NaN").replace(": 3", ': "3"'), None),
    "with a key left out": (LINES.replace('"größe": null, ', ""), None),
    "a list": (json.dumps(ROWS, indent=2), None),
    "JSON from PowerShell": (LINES.encode("utf-16"), "utf-16"),
}


@pytest.mark.parametrize(("content", "encoding"), FILES.values(), ids=FILES)
def test_they_read_alike(read_text, content, encoding):
    dataset = read_text(content, encoding=encoding)
    np.testing.assert_array_equal(dataset.features, [[1.5, 0], [np.nan, 1], [3, 0]])
    assert dataset.feature_names == ("größe", "ort") and dataset.columns[1].categories == ("Köln", "Bonn")
    assert dataset.labels.tolist() == ["ja", "nö", "ja"]


MISTAKES = {
    "no such encoding": (CSV, "klingon", 'there is no encoding "klingon"'),
    "not for text": (CSV, "hex", 'there is no encoding "hex"'),
    "the wrong one": (CSV, "ascii", 'is not "ascii" text'),
    "a broken line": (LINES + '{"ort": \n', None, "line 4: this is no row of JSON"),
    "no object": (LINES + "5\n", None, "line 4: .*another kind of value"),
    "a list in a cell": (LINES.replace("1.5", "[1]"), None, 'column "größe": .*with ignore='),
    "too deep": ('{"a":' + "[" * 100_000, None, "line 1: .*too deep"),
    "a word": (LINES * 9 + LINES.replace("1.5", '"viel"'), None, 'row 28, column "größe": .*"viel"'),
    "keys of their own": ("".join(f'{{"{n}": 1}}\n' for n in range(4000)), None, "few keys in common"),
}


@pytest.mark.parametrize(("content", "encoding", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistake_is_named(read_text, content, encoding, message):
    with pytest.raises(NetsharpError, match=message):
        read_text(content, encoding=encoding)
