"""CSV files as people save them are read like clean ones."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netsharp.data import ReadOptions, read_dataset
from netsharp.data.formats import csv as csv_file
from netsharp.data.schema import NUMBER

CLEAN = "label,width,height\ncat,1.5,1200\ndog,-2.25,30\ncat,4,1234.5\n"
FEATURES = [[1.5, 1200], [-2.25, 30], [4, 1234.5]]
SEMICOLONS = CLEAN.replace(",", ";")

SAVED_FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "tabs and decimal commas": CLEAN.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": 'label,width,height\ncat,"1,5",1200\ndog,"-2,25",30\ncat,4,"1234,5"\n',
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("1234.5", '"1,234.5"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("12", "1.2"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("12", "1\u202f2"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "spaces before quotes": 'width,height,label\n1.5, 1200, "cat"\n-2.25, 30, "dog"\n4, 1234.5, "cat"\n',
    "letter case": CLEAN.replace("label", "LABEL"),
    "empty rows": "\n" + CLEAN.replace("\ndog", "\n\n,,\n  \ndog") + "\n\n",
    "title": "Pets, measured in 2024\n\n" + CLEAN,
    "padded title": "Pets,,\n,,\n" + CLEAN,
    "export details": "Exported,2024\nBy,me\n" + CLEAN,
    "title with commas over semicolons": "Pets, 1, 2\n" + SEMICOLONS.replace(".", ","),
    "separator line": "sep=;\n" + SEMICOLONS,
    "group names": "Kind,Size,Size\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "pandas index": ",label,width,height\n0,cat,1.5,1200\n1,dog,-2.25,30\n2,cat,4,1234.5\n",
    "pandas index twice": "Unnamed: 0,label,width,height\n0,cat,1.5,1200\n1,dog,-2.25,30\n2,cat,4,1234.5\n",
    "typography": CLEAN.replace("-", "\u2212").replace("30", "\uff13\uff10"),
    "exponents": CLEAN.replace("1200", "1.2E+3"),
}


@pytest.mark.parametrize("text", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_saved_forms_read_alike(read_text, text):
    dataset = read_text(text)
    assert dataset.features.tolist() == FEATURES
    assert dataset.features.dtype == np.float32 and dataset.features.flags.c_contiguous
    assert dataset.labels.tolist() == ["cat", "dog", "cat"]
    assert dataset.feature_names == ("width", "height")


@pytest.mark.parametrize("text", SAVED_FORMS.values(), ids=SAVED_FORMS)
def test_saved_forms_read_alike_for_a_model(read_text, text):
    dataset = read_text(text, labelled=False, model_features=("HEIGHT", "width"), model_columns=(NUMBER,) * 2)
    is_empty = np.isnan(dataset.features).all(1)
    assert dataset.features[~is_empty, ::-1].tolist() == FEATURES
    assert (dataset.feature_names, dataset.labels) == (("HEIGHT", "width"), None)


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [("255", "uint8"), ("7.0", "uint8"), ("7 ", "uint8"), ("256", "float32"), ("-1", "float32")],
)
def test_features_are_bytes_when_they_can_be(read_text, cell, dtype):
    features = read_text(f"label,a,b\n1,0,{cell}\n2,3,4\n").features
    assert features.dtype == dtype and features.tolist() == [[0, float(cell)], [3, 4]]


def test_labels_keep_their_spelling(read_text):
    text = 'a,label\n1,007\n2,"x, ""y""\nz"\n3,None\n4, é \n5,e\u0301\n'
    assert read_text(text).labels.tolist() == ["007", 'x, "y"\nz', "None", "é", "é"]


def test_numeric_labels_get_a_decimal_point(read_text):
    assert read_text("a;label\n1;12,5\n2;1.200,25\n3;7\n").labels.tolist() == ["12.5", "1200.25", "7"]


def test_decisions_are_noted(read_text):
    notes = " ".join(read_text("Pets\n;label;a\n0;x;1,5\n1;y;2\n").notes)
    assert all(words in notes for words in ("semicolons", "skipped 1 line", "row index", "decimal commas"))


@pytest.mark.parametrize(("mark", "value"), [(".", 1.5), (",", 1500)])
def test_the_decimal_mark_can_be_given(read_text, mark, value):
    assert read_text("label;a\nx;1.500\n", mark).features.tolist() == [[value]]


def test_a_file_without_a_header_loses_no_row(read_text):
    dataset = read_text("5,0,9\n3,1,8\n", label="1")
    assert (dataset.features.tolist(), dataset.labels.tolist()) == ([[0, 9], [1, 8]], ["5", "3"])
    assert dataset.feature_names is None


@pytest.mark.parametrize(("header", "label"), [("0,1,2", "2"), ("400,410,kind", "kind"), ("0,1,label", None)])
def test_numbers_can_name_columns(read_text, header, label):
    assert read_text(f"{header}\n5,6,1\n7,8,0\n", label=label).features.tolist() == [[5, 6], [7, 8]]


def test_text_that_starts_like_a_compressed_stream(read_text):
    assert read_text("label,a\nx^2,1\nx^3,2\n").labels.tolist() == ["x^2", "x^3"]


def test_other_columns_may_hold_anything(read_text):
    text = 'id,label,a,remark\nA1,x,1,"one,\ntwo"\nA2,y,2,5" nail\nA3,x,3,\n'
    assert read_text(text, ignore=("ID", "4")).features.tolist() == [[1], [2], [3]]
    assert read_text(text, model_features=("a",)).features.tolist() == [[1], [2], [3]]


def test_the_models_label_is_found(read_text):
    assert read_text("a,Kind\n1,x\n", model_label="kind", model_features=("a",)).labels.tolist() == ["x"]


def test_an_exact_name_beats_another_letter_case(read_text):
    assert read_text("a,A,label\n1,2,x\n", model_features=("A", "a")).features.tolist() == [[2, 1]]


def test_names_match_with_or_without_spaces_between_their_words(read_text):
    dataset = read_text("Sib Sp,x_11,x_1_1,label\n1,2,3,x\n", model_features=("x_1_1", "sib_sp", "X11"))
    assert dataset.features.tolist() == [[3, 1, 2]]


def test_a_truth_table_does_not_end_in_totals(read_text):
    assert read_text("a,b,label\n0,0,0\n0,1,1\n1,0,1\n1,1,0\n").rows == 4


def test_a_very_wide_table(read_text):
    names = ",".join(f"measurement_{column}" for column in range(15_000))
    assert read_text(f"label,{names}\nx{',1' * 15_000}\n").features.shape == (1, 15_000)


cells = st.integers(0, 255) | st.integers(-(10**6), 10**6).map(lambda number: number / 4)


@given(
    rows=st.lists(st.tuples(st.sampled_from(["a", "b c", 'd"\n,;e']), cells, cells), min_size=1, max_size=3),
    repeats=st.integers(1, 8),
    notation=st.sampled_from([",.", ";.", ";,", "\t.", "\t,"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", " \n"]),
    block_bytes=st.integers(1, 200),
)
def test_block_boundaries_change_nothing(tmp_path_factory, rows, repeats, notation, line_end, block_bytes):
    separator, mark = notation
    rows = [*rows * repeats, ("a", -1e7, 0)]
    lines = [["label", "x", "y"]]
    for label, *numbers in rows:
        quoted = label if label == "a" else '"' + label.replace('"', '""') + '"'
        lines.append([quoted, *(str(number).replace(".", mark) for number in numbers)])
    path = tmp_path_factory.getbasetemp() / "blocks.csv"
    path.write_bytes("".join(separator.join(line) + line_end for line in lines).encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_file, "TOP_BYTES", 20)
        patch.setattr(csv_file, "BLOCK_BYTES", block_bytes)
        dataset = read_dataset(path, ReadOptions())
    assert dataset.features.tolist() == [list(row[1:]) for row in rows]
    assert dataset.labels.tolist() == [row[0] for row in rows]


def test_importing_the_package_leaves_polars_alone():
    code = "import sys, netsharp.data; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_models_numeric_names_are_not_taken_for_a_row(read_text):
    dataset = read_text("410,400\n1,2\n", labelled=False, model_features=("400", "410"))
    assert dataset.features.tolist() == [[2, 1]]


def test_tiny_numbers_do_not_pass_for_totals(read_text):
    assert read_text("a,b,label\n" + "1e-12,2e-12,x\n" * 5).rows == 5


def test_the_labels_can_show_the_decimal_mark(read_text):
    assert read_text("a;label\n1,200;2,5\n").features[0, 0] == pytest.approx(1.2)


@pytest.mark.parametrize(
    ("text", "wanted", "rows", "names"),
    [
        ("colour,size,kind\nred,big,x\nblue,big,y\nred,small,x\n", {"label": "3"}, 3, ("colour", "size")),
        ("red,big,x\nblue,big,y\nred,small,x\n", {"label": "3"}, 3, None),
        ("Report\n\ncolour,size,kind\nred,big,x\nblue,big,y\n", {"label": "3"}, 2, ("colour", "size")),
        ("red,,x\nblue,2,y\nred,3,x\nred,4,x\n", {"label": "3"}, 4, None),
        ("a,b,c\nred,,x\nblue,2,y\nred,3,x\n", {"label": "3"}, 3, ("a", "b")),
        ("By,2024,\na,b,c\nred,1,x\nblue,2,y\nred,3,x\n", {"label": "3"}, 3, ("a", "b")),
        ("2019,2020,total\n1,2,9\n3,4,8\n", {"label": "3"}, 2, ("2019", "2020")),
        ("400,410,420\n1,2,9\n3,4,8\n", {"label": "3", "header": True}, 2, ("400", "410")),
        ("a,b,c\nd,e,f\n", {"label": "3", "header": False}, 2, None),
        ("a|b|label\n1,5|2|x\n", {"separator": "|"}, 1, ("a", "b")),
        ("tags,b,label\nu;v,1,x\nu;w,2,y\n", {}, 2, ("tags", "b")),
    ],
)
def test_the_header_and_the_separator_are_found_among_words(read_text, text, wanted, rows, names):
    dataset = read_text(text, **wanted)
    assert (dataset.rows, dataset.feature_names) == (rows, names)


def test_a_quoted_comma_before_the_label_invents_no_class(read_text):
    text = 'remark,n,label\n"good, very",1,yes\n"bad,\nvery ""bad""",2,no\nso so many spaces,3,yes\n'
    dataset = read_text(text)
    assert dataset.labels.tolist() == ["yes", "no", "yes"]
    assert dataset.columns[0].categories == ("good, very", 'bad, very "bad"', "so so many spaces")


def test_the_decimal_mark_may_show_late(read_text, small_blocks):
    dataset = read_text("label;a\n" + "x;1.200\n" * 30 + "y;2,5\n")
    assert dataset.features[[0, -1], 0].tolist() == [1200, 2.5]
