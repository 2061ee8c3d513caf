"""Cells that look like one thing and mean another: each is read rightly, or asked about."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from netsharp.data.cells.categories import matcher
from netsharp.data.cells.dates import first_year_for
from netsharp.data.schema import NUMBER, UNSEEN, Column, Ranges
from netsharp.errors import NetsharpError
from netsharp.model import Schema
from netsharp.model.inputs import as_dataset

QUESTION = "could be a point or a comma"


def table(separator, **columns):
    rows = zip(*columns.values(), strict=True)
    lines = [[*columns, "label"], *([*row, "ab"[at % 2]] for at, row in enumerate(rows))]
    return "".join(separator.join(map(str, line)) + "\n" for line in lines)


def values(dataset, position=0):
    origin = dataset.columns[position].origin if dataset.columns else 0
    return dataset.features[:, position].astype(np.float64) + origin


def dates(dataset):
    return values(dataset).astype("M8[D]").astype(str).tolist()


@pytest.mark.parametrize("separator", "\t;|,")
def test_points_that_may_stand_between_thousands_are_asked_about(read_text, separator):
    text = table(separator, km=["1.243", "914", "3.820"])
    with pytest.raises(NetsharpError, match=f'line 2, column "km": .*{QUESTION}'):
        read_text(text)
    assert values(read_text(text, ",")).tolist() == [1243, 914, 3820]


@pytest.mark.parametrize(("separator", "other"), [(",", "7"), ("\t", "0.5"), (";", "1234.567")])
def test_three_decimals_are_decimals_where_nothing_suggests_otherwise(read_text, separator, other):
    dataset = read_text(table(separator, a=["1.243", "3.820"], b=[other] * 2))
    assert values(dataset) == pytest.approx([1.243, 3.82])


def test_decimal_commas_beside_it_do_not_prove_that_a_point_groups(read_text):
    text = table(";", lat=["48.109", "48.010", "48"], age=["7,5", "2,5", "1"])
    with pytest.raises(NetsharpError, match=f'column "lat": .*{QUESTION}'):
        read_text(text)
    for mark, expected in ((".", 48.01), (",", 48_010)):
        dataset = read_text(text, mark)
        assert [values(dataset, at)[1] for at in (0, 1)] == pytest.approx([expected, 2.5])


@pytest.mark.parametrize(
    ("first", "other", "expected"),
    [
        (["48.109", "950"], "7,5", 48_109),
        (["48.109", "250.371"], "7,5", 48_109),
        (["48.109 €", "1.200 €"], "7,5", 48_109),
        (["48.109", "1.200"], "1.234,5", 48_109),
        (["48.1094", "48.01"], "7,5", 48.1094),
    ],
)
def test_what_does_show_the_meaning_of_a_point(read_text, first, other, expected):
    dataset = read_text(table(";", a=first, b=[other] * 2))
    assert values(dataset)[0] == pytest.approx(expected) and values(dataset, 1)[0] % 1 == 0.5


def test_one_slip_does_not_turn_thousands_into_decimals(read_text):
    with pytest.raises(NetsharpError, match='found "1,20"'):
        read_text(table("\t", a=["1,200", "3,400", "5,100", "1,20"], b=["0.5"] * 4))


def test_a_models_range_settles_a_point_only_where_thousands_would_be_far_too_large(read_text):
    def read(largest):
        ranges = Ranges(np.zeros(1), np.array([largest]), np.zeros(1, bool))
        model = {"model_features": ("a",), "model_columns": (NUMBER,), "model_ranges": ranges}
        return read_text(table("\t", a=["5.000"]), labelled=False, **model)

    assert values(read(20)) == [5]
    with pytest.raises(NetsharpError, match=QUESTION):
        read(9000)


@pytest.mark.parametrize("mark", "/.-")
def test_a_short_year_may_come_first(read_text, mark):
    text = table(",", d=[x.replace("/", mark) for x in ("23/11/24", "24/05/16", "23/11/05")])
    with pytest.raises(NetsharpError, match="could be day first or year first"):
        read_text(text)
    assert dates(read_text(text, date_order="ymd")) == ["2023-11-24", "2024-05-16", "2023-11-05"]


def test_ordinary_short_dates_raise_no_question(read_text):
    dataset = read_text(table(",", d=["24/11/23", "16/05/24", "05/11/23"]))
    assert dates(dataset) == ["2023-11-24", "2024-05-16", "2023-11-05"]


@pytest.mark.parametrize("form", ["03/17/{:02}", "17-Mar-{:02}"])
@pytest.mark.parametrize(
    "years", [range(1930, 2000), range(1921, 2006), range(1995, 2041), range(2031, 2036)]
)
def test_short_years_are_one_run_of_years(read_text, form, years):
    text = table(",", d=[form.format(year % 100) for year in years])
    dataset = read_text(text)
    assert dates(dataset) == [f"{year}-03-17" for year in years]
    one = table(",", d=[form.format(years[0] % 100)])
    assert dates(read_text(one, model_features=("d",), model_columns=dataset.columns)) == dates(dataset)[:1]


def test_short_years_that_leave_no_gap_end_now():
    assert first_year_for(set(range(1950, 2050)), True, False) + 99 == datetime.date.today().year


def test_nobody_is_born_in_the_future(read_text):
    assert dates(read_text(table(",", DOB=["03/17/45", "03/17/49"]))) == ["1945-03-17", "1949-03-17"]


def test_a_series_of_months_shows_its_order(read_text):
    months = pd.date_range("2012-01-01", periods=150, freq="MS")
    with pytest.raises(NetsharpError, match="year first"):
        read_text(table(",", d=months.strftime("%y/%m/%d")))
    ends = months + pd.offsets.MonthEnd()
    assert dates(read_text(table(",", d=ends.strftime("%d/%m/%y")))) == ends.strftime("%Y-%m-%d").tolist()


def test_minutes_are_not_taken_for_hours(read_text):
    assert read_text(table(",", race=["15:20", "18:02", "1:01:40"] * 3)).columns[0].kind == "category"


def test_a_model_of_long_years_reads_short_ones_as_near_them(read_text):
    columns = read_text(table(",", d=["1935-03-17", "2001-03-17"])).columns
    again = read_text(table(",", d=["17.03.36", "17.03.02"]), model_features=("d",), model_columns=columns)
    assert dates(again) == ["1936-03-17", "2002-03-17"]


def test_dates_in_digits_are_dates(read_text):
    assert dates(read_text(table(",", d=[20240301, 20231231, 20240115]))) == [
        "2024-03-01",
        "2023-12-31",
        "2024-01-15",
    ]
    assert read_text(table(",", d=[20240301, 20231299, 20240115])).columns[0].kind == "number"


@pytest.mark.parametrize(
    "cells", [["00:05", "9:30", "23:59:30", ""], ["12:05 AM", "9:30am", "11:59:30 p.m.", "n/a"]]
)
def test_times_of_day(read_text, cells):
    dataset = read_text(table(",", at=cells))
    assert dataset.columns[0].kind == "time"
    np.testing.assert_array_equal(values(dataset), [300, 34_200, 86_370, np.nan])
    with pytest.raises(NetsharpError, match='expected a time such as 23:59, found "930"'):
        read_text(table(",", at=["930"]), model_features=("at",), model_columns=dataset.columns)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_times_in_frames(frame):
    dataset = as_dataset(frame({"at": [datetime.time(9, 30), None]}))
    assert dataset.columns[0].kind == "time" and dataset.features[0, 0] == 34_200


@pytest.mark.parametrize(
    ("others", "is_a_class"),
    [("EMEA APAC LATAM", True), ("EU Asia", True), ("cat dog", False), ("YES NO", False), ("M F", False)],
)
def test_na_is_a_class_among_abbreviations(read_text, others, is_a_class):
    text = "x,label\n" + "".join(f"1,{label}\n" for label in [*others.split(), "NA"])
    dataset = read_text(text)
    assert ("NA" in dataset.labels) == is_a_class and 'the label "NA"' in dataset.notes[0]
    assert "NA" in read_text(text, kinds=(("label", "category"),)).labels


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("place", ["10115"] * 150 + ["02134", "90210"], "category"),
        ("PLZ", ["50667", "10115", "80331"] * 3, "category"),
        ("store_id", ["3", "17", "4"] * 3, "category"),
        ("lines of code", ["3", "17", "4"] * 3, "number"),
        ("day", [f"{n % 90:03}" for n in range(300)], "number"),
        ("month", ["01", "02", "11"] * 3, "number"),
        ("serial", [f"{n:05}" for n in range(40)], "number"),
        ("departure", [f"{n % 24:02}{n % 60:02}" for n in range(240)], "number"),
    ],
)
def test_codes_are_categories(read_text, name, cells, kind):
    text = table(",", **{name: cells})
    dataset = read_text(text)
    assert (dataset.columns or [NUMBER])[0].kind == kind
    assert kind == "number" or set(dataset.columns[0].categories) == set(cells)
    assert read_text(text, kinds=((name, "number"),)).columns[0].kind == "number"


def test_a_code_is_known_with_or_without_its_zeros():
    assert list(map(matcher(Column("category", ("02134", "501"))), ["2134", "00501", "134"])) == [
        0,
        1,
        UNSEEN,
    ]
    assert matcher(Column("category", ("007", "07")))("7") == UNSEEN


@pytest.mark.parametrize("stand_in", [[0], [-1, 9_999_999_999], [0] * 300])
def test_a_stand_in_among_timestamps_does_not_blur_them(read_text, stand_in):
    stamps = [*stand_in, *range(1_700_000_000, 1_700_000_200)]
    for dataset in (read_text(table(",", at=stamps)), as_dataset(np.array(stamps)[:, None])):
        assert values(dataset)[-200:].tolist() == stamps[-200:]


def test_a_huge_stand_in_does_not_blur_small_numbers(read_text):
    numbers = [*[999_999_999] * 300, *range(1, 50)]
    assert values(read_text(table(",", n=numbers)))[300:].tolist() == numbers[300:]


def test_a_year_of_timestamps_keeps_its_seconds(read_text):
    stamps = np.random.default_rng(0).integers(1_670_000_000, 1_700_000_000, 500)
    assert values(read_text(table(",", at=stamps))).tolist() == stamps.tolist()
    spelled = values(read_text(table(",", at=stamps.astype("M8[s]"))))
    np.testing.assert_allclose(spelled * 86_400, stamps, rtol=0, atol=1)


@pytest.mark.parametrize(
    ("header", "wanted", "names"),
    [
        ("id,Q1,,Q2,,y\n,n,price,n,price,\n", {"label": "y"}, ("id", "Q1 n", "Q1 price", "Q2 n", "Q2 price")),
        (
            "id,Q1,Q1,Q2,Q2,y\n,n,price,n,price,\n",
            {"label": "6"},
            ("id", "Q1 n", "Q1 price", "Q2 n", "Q2 price"),
        ),
        ("id,Size,,Cost,,y\n,w,h,net,tax,\n", {"label": "y", "ignore": ("w", "h")}, ("id", "net", "tax")),
        (
            "id,In,,Out,,y\n,2021,2022,2021,2022,\n",
            {"label": "y"},
            ("id", "In 2021", "In 2022", "Out 2021", "Out 2022"),
        ),
        (",Q1,Q1,Q2,Q2,out\n,n,x,n,x,y\n", {"label": "y"}, ("Q1 n", "Q1 x", "Q2 n", "Q2 x")),
        ("2017,2018,2019,2020,2021,2022\n", {"label": "6"}, ("2017", "2018", "2019", "2020", "2021")),
        ("400,410,425,430,440,450\n", {"label": "450"}, ("400", "410", "425", "430", "440")),
    ],
)
def test_headers_of_two_rows_or_of_numbers(read_text, header, wanted, names):
    dataset = read_text(header + "1,2,3,4,5,6\n" * 6, **wanted)
    assert (dataset.feature_names, dataset.rows) == (names, 6)


@pytest.mark.parametrize("word", ["inf", "-1e39"])
def test_an_infinite_label_is_located(read_text, word):
    with pytest.raises(NetsharpError, match=f'line 3, column "label" is "{word}", which is infinite'):
        read_text(f"a,label\n1,0.5\n2,{word}\n")
    assert read_text("a,label\n1,inf\n2,sup\n").rows == 2


def test_several_labels(read_text):
    text = "y,a,z,kind\n1,2,3.5,u\n,9,9,u\n4,5,NA,v\n6,7,8,v\n"
    dataset = read_text(text, label="y", other_labels=("z",))
    assert dataset.labels.tolist() == [[1, 3.5], [6, 8]] and dataset.feature_names == ("a", "kind")
    with pytest.raises(NetsharpError, match='column "kind" holds no numbers'):
        read_text(text, label="y", other_labels=("kind",))


@pytest.mark.parametrize(
    ("name", "cells", "options", "days"),
    [
        ("Order Date", ["45352", "45353.5", "25569"], {}, [19783, 19784.5, 0]),
        ("sold", ["45352", "12345", "45354"], {"kinds": (("sold", "date"),)}, [19783, -13224, 19785]),
        ("sold", ["2024-03-01", "45353", "13/3/2024", "2024-03-04"], {}, [19783, 19784, 19795, 19786]),
        ("sold", ["45352", "45353", "2024-03-04"], {}, [19783, 19784, 19786]),
        ("sold", ["45352", "45353", "45354"], {}, None),
        ("sales to date", ["45352", "45353", "45354"], {}, None),
        ("date", ["45352", "99999", "45354"], {}, None),
    ],
)
def test_a_spreadsheets_serial_numbers_are_dates_where_dates_are_meant(read_text, name, cells, options, days):
    dataset = read_text(f"{name},label\n" + "".join(f"{cell},a\n" for cell in cells), **options)
    if days is None:
        assert dataset.columns is None and dataset.features[:, 0].tolist() == list(map(float, cells))
    else:
        (column,) = dataset.columns
        assert column.kind == "date" and (dataset.features[:, 0] + column.origin).tolist() == days


def test_a_model_of_dates_takes_serial_numbers_only_under_the_columns_name():
    schema = Schema("regress", 1, feature_names=("sold",), columns=(Column("date"),))
    assert as_dataset([{"sold": 45352}], schema=schema).features.tolist() == [[19783]]
    with pytest.raises(NetsharpError, match="expected a date"):
        as_dataset([[19783]], schema=schema)
