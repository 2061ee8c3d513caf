"""What columns are taken for, and what their cells become."""

import csv
import io

import numpy as np
import pytest

from netsharp.data.cells.categories import matcher
from netsharp.data.columns import labels as label_reader
from netsharp.data.columns import text as text_readers
from netsharp.data.schema import NUMBER, UNSEEN, Column
from netsharp.errors import NetsharpError

NAN = np.nan


@pytest.fixture
def read_cells(read_text):
    """Reads the cells as a column `c`, or as the labels, beside a column of numbers."""

    def read(cells, name="c", **wanted):
        text = io.StringIO()
        rows = [[cell, row % 7, row % 2] for row, cell in enumerate(cells)]
        csv.writer(text).writerows([[name, "n", "other" if name == "label" else "label"], *rows])
        return read_text(text.getvalue(), **wanted)

    return read


def values(dataset):
    return dataset.features[:, 0].astype(np.float64) + (dataset.columns or [NUMBER])[0].origin


def days(*texts):
    return np.array(texts, "M8[s]").astype(np.float64) / 86_400


def words(dataset):
    names = dataset.columns[0].categories
    return [None if np.isnan(code) else names[int(code)] for code in dataset.features[:, 0]]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$1,234.50", "-$5", "$-2", "($7.25)", "$ -", "US$ 3"], [1234.5, -5, -2, -7.25, 0, 3]),
        (["$1,234", "$999"], [1234, 999]),
        (["1.234,50 €", "-3 €", "7-"], [1234.5, -3, -7]),
        (["12%", "12.5 %", "-50%", "(25%)"], [0.12, 0.125, -0.5, -0.25]),
        (["₹1,23,456", "1'000.5"], [123456, 1000.5]),
        (["1", "", " ", "NA", "n/a", "?", "-", "NULL", "#DIV/0!", "None", "nan", "2"], [1, *[NAN] * 10, 2]),
    ],
)
def test_numbers_as_spreadsheets_show_them(read_cells, cells, expected):
    dataset = read_cells(cells)
    assert {column.kind for column in dataset.columns or ()} <= {"number"}
    np.testing.assert_allclose(values(dataset), expected, rtol=1e-7)


@pytest.mark.parametrize(
    ("cells", "order"),
    [
        (["2024-03-01", "1999-12-31"], None),
        (["2024/3/1", "1999.12.31"], None),
        (["1 March 2024", "31-Dec-99"], None),
        (["Friday, March 1st, 2024", "DEC 31 1999"], None),
        (["01/03/2024", "31/12/1999"], "dmy"),
        (["01.03.24", "31.12.99"], "dmy"),
        (["3/1/24 12:00 AM", "12/31/1999"], "mdy"),
        (["2024-03-01T02:00:00+02:00", "1999-12-31T00:00:00.000Z"], None),
    ],
)
def test_dates_as_people_write_them(read_cells, cells, order):
    dataset = read_cells([*cells, "n/a"])
    assert (dataset.columns[0].kind, dataset.columns[0].date_order) == ("date", order)
    np.testing.assert_array_equal(values(dataset), [*days("2024-03-01", "1999-12-31"), NAN])


def test_times_within_a_day_keep_their_seconds(read_cells):
    times = ["2024-03-01 06:00:01", "2024-03-01 18:30:59"]
    np.testing.assert_allclose(values(read_cells(times)), days(*times), rtol=0, atol=1e-6)


def test_an_ambiguous_date_is_asked_about(read_cells):
    with pytest.raises(
        NetsharpError, match=r'line 3, column "c": .*"01/02/2024" .*date_order="dmy" or date_order="mdy"'
    ):
        read_cells(["01/01/2024", "01/02/2024"])
    assert values(read_cells(["01/02/2024"], date_order="mdy")) == days("2024-01-02")


def test_the_order_may_show_late_or_in_another_column(read_cells, read_text, small_blocks):
    assert values(read_cells(["01/02/2024"] * 30 + ["01/13/2024"]))[0] == days("2024-01-02")
    assert values(read_text("a,b,label\n01/02/2024,01/13/2024,x\n")) == days("2024-01-02")


def test_a_model_remembers_the_order(read_cells):
    model = {"model_features": ("c",), "model_columns": (Column("date", date_order="mdy"),)}
    assert values(read_cells(["01/02/2024"], **model)) == days("2024-01-02")
    with pytest.raises(NetsharpError, match=r'month first, which doesn.t fit "31/12/2024".*date_order="dmy"'):
        read_cells(["31/12/2024"], **model)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["New York", " new  york ", "New York", "?", "None"], ["New York"] * 3 + [None, "None"]),
        (["a", "A", "Aa", "aa"], ["a", "A", "Aa", "aa"]),
        (["aBx3", "AbX3"], ["aBx3", "AbX3"]),
        (["US", "NA", "DE", "FR", ""], ["US", "NA", "DE", "FR", None]),
        (["red", "NA"], ["red", None]),
        (["1.2.3", "1.2.10"], ["1.2.3", "1.2.10"]),
        (["1", "2.0", "3+", "2"] * 3, ["1", "2", "3+", "2"] * 3),
    ],
)
def test_categories(read_cells, cells, expected):
    assert words(read_cells(cells)) == expected


def test_the_rule_that_matches_a_category():
    match = matcher(Column("category", ("New York", "a", "A", "NA", "3", "Mm", "mM")))
    cells = [" NEW   york", "A", "NA", "na", "", "3.0", "mm", "Paris"]
    np.testing.assert_array_equal(list(map(match, cells)), [0, 2, 3, NAN, NAN, 4, UNSEEN, UNSEEN])


@pytest.mark.parametrize("cells", [["TRUE", "false", ""], ["Yes", "no", "NA"], ["Y", "N", " "]])
def test_booleans(read_cells, cells):
    dataset = read_cells(cells)
    assert dataset.columns[0].kind == "boolean"
    np.testing.assert_array_equal(values(dataset), [1, 0, NAN])


def test_a_stray_word_is_refused_unless_an_option_settles_it(read_cells, small_blocks):
    cells = [*map(str, range(60)), "oops"]
    with pytest.raises(NetsharpError, match=r'line 62, column "c": .*"oops".*number="c" .*category="c"'):
        read_cells(cells)
    dataset = read_cells(cells, kinds=(("c", "number"),))
    assert (
        np.isnan(values(dataset)[-1]) and '"oops"' in dataset.notes[0] and dataset.columns[0].words_are_gaps
    )
    assert words(read_cells(cells, kinds=(("c", "category"),))) == cells


@pytest.mark.parametrize("top", ["", "7"])
def test_a_kind_may_show_late(read_cells, small_blocks, top):
    cells = [top] * 40 + ["red", "blue"] * 20
    assert words(read_cells(cells)) == [cell or None for cell in cells]


def test_an_empty_column_keeps_its_place(read_cells):
    dataset = read_cells(["", "NA"])
    assert dataset.feature_names == ("c", "n") and "empty" in dataset.notes[0]
    assert np.isnan(values(read_cells(["word"], model_features=("c", "n"), model_columns=dataset.columns)))


@pytest.mark.parametrize(
    ("name", "cell", "is_used"),
    [("c", "A-{}", False), ("PassengerId", "{}", False), ("id", "9000000000{}", False), ("paid", "{}", True)],
)
def test_ids_are_set_aside_with_a_note(read_cells, name, cell, is_used):
    dataset = read_cells([cell.format(10 + row) for row in range(40)], name)
    assert dataset.feature_names == (name, "n")[not is_used :]
    assert dataset.features[:, -1].tolist() == [row % 7 for row in range(40)]
    assert is_used or (name in dataset.notes[0] and dataset.source.unused == (0,))


def test_many_categories_are_kept_up_to_a_limit(read_cells, monkeypatch):
    cells = [f"shop {row % 50_000}" for row in range(100_000)]
    assert words(read_cells(cells)) == cells
    monkeypatch.setattr(text_readers, "MOST_CATEGORIES", 10)
    assert read_cells(cells[:20] * 2).feature_names == ("n",)
    with pytest.raises(NetsharpError, match="can't be a category"):
        read_cells(cells[:20] * 2, kinds=(("c", "category"),))


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (["cat", "Cat ", "cat", "dog"], ["cat", "cat", "cat", "dog"], "letter case"),
        (["yes", "yes.", "no."], ["yes", "yes", "no."], "extra dot"),
        (["a", "A"], ["a", "A"], "different classes"),
        (["x", "", "?", "None", " "], ["x", "None"], "left out 3 rows with no label"),
        (["$5.50", "-", "$1,200.00"], ["5.50", "1200.00"], "left out 1 row"),
        ([*"0120120120", "one"], [*"0120120120", "one"], 'numbers except for "one"'),
    ],
)
def test_labels(read_cells, cells, expected, note):
    dataset = read_cells(cells, "label")
    assert dataset.labels.tolist() == expected and dataset.rows == len(expected)
    assert note in " ".join(dataset.notes)


def test_rows_stay_with_their_labels(read_cells, small_blocks):
    dataset = read_cells([["", "NA", str(row % 7)][row % 3] for row in range(90)], "label")
    assert dataset.labels.tolist() == [str(int(n)) for n in dataset.features[:, 0]] and dataset.rows == 30


def test_a_great_many_numeric_labels_are_held_as_numbers(read_cells, small_blocks, monkeypatch):
    monkeypatch.setattr(label_reader, "MOST_SPELLED_NUMBERS", 25)
    cells = [str(row + 0.5) for row in range(60)]
    assert read_cells(cells, "label").labels.tolist() == list(map(float, cells))
    for at in (3, 50):
        with pytest.raises(NetsharpError, match=f'line {at + 2}, column "label": .* except for "oops"'):
            read_cells([*cells[:at], "oops", *cells[at:]], "label")


def test_labels_that_name_classes_keep_their_units(read_cells):
    assert read_cells(["10%", "20%"], "label", label_names_classes=True).labels.tolist() == ["10%", "20%"]
    assert read_cells(["1", "none", "NA"], "label", label_names_classes=True).labels.tolist() == ["1", "none"]


def test_groups_to_split_by_are_no_feature(read_cells):
    dataset = read_cells(["p7", "p2", "P7 ", "p9"], split_by="c")
    assert (dataset.split_key.values.tolist(), dataset.feature_names) == ([0, 1, 0, 2], ("n",))


@pytest.mark.parametrize(("ignore", "names"), [((), ("c", "n")), (("c",), ("n",))])
def test_dates_to_split_by(read_cells, ignore, names):
    dataset = read_cells(["2024-03-01", "", "2021-01-01"], split_by="c", ignore=ignore)
    assert dataset.split_key.is_date and dataset.feature_names == names
    np.testing.assert_array_equal(dataset.split_key.values, days("2024-03-01", "2021-01-01", "2021-01-01"))


@pytest.mark.parametrize("name", ["c", "label"])
@pytest.mark.parametrize(("form", "odd"), [("${}.50", "7.50 €"), ("{} SEK", "NOK 7"), ("{}%", "12")])
def test_a_number_in_another_unit_is_refused(read_cells, name, form, odd):
    with pytest.raises(NetsharpError, match=f'found "{odd}"; convert the column to one unit'):
        read_cells([odd, *map(form.format, range(30))], name)


def test_one_unit_may_have_several_spellings_and_a_few_offers_are_categories(read_cells):
    assert read_cells(["$5", "USD 6", "7", "8 US$"]).features[:, 0].tolist() == [5, 6, 7, 8]
    assert read_cells(["75%", "0.25", "1"]).features[:, 0].tolist() == [0.75, 0.25, 1]
    assert read_cells(["$5", "10%", "$10"] * 5).columns[0].categories == ("$5", "10%", "$10")


@pytest.mark.parametrize(
    "texts", [["1,2", "3", "1,3", "2,4,5"], ["192.168.100.101", "10.0.0.1", "172.116.200.111"]]
)
@pytest.mark.parametrize("number", ["1.125", "$1.125"])
def test_a_column_of_text_has_no_say_in_the_decimal_mark(read_text, texts, number):
    text = "c,n,label\n" + "".join(f'"{cell}",{number},x\n' for cell in texts * 5)
    dataset = read_text(text)
    assert dataset.columns[0].kind == "category" and set(dataset.features[:, 1]) == {1.125}
    again = read_text(text, model_features=("c", "n"), model_columns=dataset.columns)
    np.testing.assert_array_equal(again.features, dataset.features)


@pytest.mark.parametrize(
    "cell",
    [
        "1970/02/01 1:00:00 AM GMT+1",
        "February 1, 1970 at 12:00 AM",
        "01FEB1970:00:00:00",
        "1970-02-01 00:00:00,000",
        "02/1970",
        "19700201",
    ],
)
def test_dates_as_forms_logs_and_databases_write_them(read_cells, cell):
    assert read_cells([cell, "1970-01-01"], kinds=(("c", "date"),)).features[:, 0].tolist() == [31, 0]


@pytest.mark.parametrize("name", ["Order No.", "Kunden-Nr", "customerid", "RowKey", "Reynolds number", "#"])
def test_a_serial_number_is_set_aside_but_a_measure_so_named_is_not(read_cells, name):
    assert read_cells(range(1000, 1030), name).feature_names == ("n",)
    assert read_cells(range(1000, 4000, 100), name).feature_names == (name, "n")


def wide(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


@pytest.mark.parametrize("slip", ["male.", "Male.", wide("male")])
def test_a_slip_is_its_category_in_training_and_after(read_cells, slip):
    dataset = read_cells([slip, "female", "male", "male"])
    column = dataset.columns[0]
    assert column.categories == ("male", "female") and dataset.features[:, 0].tolist() == [0, 1, 0, 0]
    for known, code in ((Column("category", column.categories), UNSEEN), (column, 0)):
        again = read_cells([slip], model_features=("c",), model_columns=(known,))
        assert again.features[0, 0] == code


def test_a_full_width_label_is_its_class(read_cells):
    dataset = read_cells([wide("male"), "female", "male"], "label")
    assert dataset.labels.tolist() == ["male", "female", "male"] and "full-width" in dataset.notes[0]


def test_a_slip_keeps_a_column_boolean(read_cells):
    dataset = read_cells(["yes.", "no", "yes", "No.", wide("no")])
    assert dataset.columns[0].kind == "boolean" and dataset.features[:, 0].tolist() == [1, 0, 1, 0, 0]


def test_a_dot_stays_where_it_may_mean_something(read_cells):
    names = ("St", "St.", "Acme Inc.", "wait", "wait...")
    assert read_cells(names).columns[0].categories == names


def test_an_id_with_a_gap_is_still_an_id(read_text):
    rows = "".join(f"{n},{n % 7},{n % 2}\n" for n in range(1, 40))
    dataset = read_text(f"PassengerId,n,label\n,-,-\n{rows}")
    assert dataset.feature_names == ("n",) and dataset.rows == 39
