"""A table with rows of totals gives the rows of the table without them."""

import numpy as np
import pytest

from netsharp.data.schema import NUMBER, Column

HEADER = "day,region,units,price,label\n"
RNG = np.random.default_rng(0)
REGIONS = np.repeat(["East", "West", "North"], [25, 12, 30])
NUMBERS = np.column_stack([RNG.integers(1, 50, 67), RNG.uniform(5, 20, (67, 2)).round(2) * [1, 32]])
ROWS = [
    f"2024-03-{1 + at % 28:02},{REGIONS[at]},{a:g},{b:.2f},{c:.2f}\n" for at, (a, b, c) in enumerate(NUMBERS)
]


def total(form, rows=slice(None)):
    (units, _, sales), means = NUMBERS[rows].sum(0), NUMBERS[rows].mean(0)
    return (
        form.format(units=int(units), sales=round(sales, 2), means=means.round(2), rounded=round(sales))
        + "\n"
    )


def grouped(form, above=False):
    lines = []
    for region in dict.fromkeys(REGIONS):
        rows = np.flatnonzero(region == REGIONS)
        group, subtotal = [ROWS[row] for row in rows], total(form.replace("REGION", region), rows)
        lines += [subtotal, *group] if above else [*group, subtotal]
    return lines


TABLES = {
    "only the label": [*ROWS, total("Total,,,,{sales}")],
    "with a mean": [*ROWS, total(",TOTAL:,{units},{means[1]},{sales}")],
    "rounded": [*ROWS, total(",Summe,{units},,{rounded}")],
    "out of date": [*ROWS, ",Grand Total,9999,,99999\n"],
    "in another language": [*ROWS, total(",Yhteensä,{units},{means[1]},{sales}")],
    "in Japanese": [*ROWS, total(",合計,,,{sales}")],
    "with no word": [*ROWS, total(",,,,{sales}")],
    "at the top": [total(",All regions,{units},,{sales}"), *ROWS],
    "and an average": [*ROWS, total("Sum,,{units},,{sales}"), total("Average,,{means[0]},,{means[2]}")],
    "subtotals": [*grouped(",REGION Total,{units},,{sales}"), total(",Grand Total,{units},,{sales}")],
    "subtotals in the dates": grouped("Subtotal,REGION,{units},,{sales}"),
    "subtotals above": grouped(",Total REGION,{units},,{sales}", above=True),
    "statistics": [*ROWS, ",Min,1,5,160\n", ",Max,49,20,640\n", ",Std dev,14,4,130\n"],
    "subtotals above with no word": [
        *grouped(",REGION,{units},,{sales}", above=True),
        total(",Total,,,{sales}"),
    ],
    "subtotals with no word": [*grouped(",REGION,{units},,{sales}"), total(",,{units},,{sales}")],
}


@pytest.mark.parametrize("lines", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("for_a_model", [False, True])
def test_totals_are_left_out(read_text, lines, for_a_model):
    clean = read_text(HEADER + "".join(ROWS))
    model = {"model_features": clean.feature_names, "model_columns": clean.columns} if for_a_model else {}
    dataset = read_text(HEADER + "".join(lines), **model)
    assert dataset.columns == clean.columns and dataset.labels.tolist() == clean.labels.tolist()
    np.testing.assert_array_equal(dataset.features, clean.features)
    first = 2 + next(at for at, line in enumerate(lines) if line not in ROWS)
    (note,) = dataset.notes
    assert note.startswith(f"left out {len(lines) - len(ROWS)} row") and note.endswith(f"line {first}")


def test_totals_are_found_across_blocks(read_text, small_blocks):
    assert read_text(HEADER + "".join(TABLES["subtotals"])).rows == len(ROWS)


@pytest.mark.parametrize("word", ["Total", "average", "Total Recall"])
@pytest.mark.parametrize("rows", [[5], range(63, 67), [3, 9, 10, 40, 66], range(40, 67), range(0, 67, 2)])
def test_a_category_may_be_so_named(read_text, word, rows):
    lines = [line.replace(REGIONS[at], word) if at in rows else line for at, line in enumerate(ROWS)]
    assert read_text(HEADER + "".join(lines)).rows == len(ROWS)


def test_a_brand_stays_among_subtotals(read_text):
    lines = [
        line.replace("East", "Colgate Total") if line == ROWS[7] else line for line in TABLES["subtotals"]
    ]
    assert read_text(HEADER + "".join(lines)).rows == len(ROWS)


def test_a_row_with_no_label_does_not_hide_a_total(read_text):
    lines = [*ROWS, "2024-03-01,East,30,9.5,\n", total(",,9999,,{sales}")]
    assert read_text(HEADER + "".join(lines)).rows == len(ROWS)


def test_the_user_can_keep_them_as_a_category(read_text):
    text = "sex,label\n" + "".join(f"m,{n}\nf,{2 * n}\nTotal,{3 * n}\n" for n in range(1, 20))
    assert read_text(text).rows == 38
    assert read_text(text, kinds=(("sex", "category"),)).rows == 57


@pytest.mark.parametrize("width", [1, 2, 5, 40])
@pytest.mark.slow
def test_no_row_adds_up_by_chance(read_text, width):
    rng = np.random.default_rng(width)
    draws = [
        lambda size: rng.integers(0, 2, size),
        lambda size: rng.integers(1, 6, size),
        lambda size: rng.integers(-9, 10, size),
        lambda size: rng.poisson(0.3, size),
        lambda size: rng.lognormal(1, 1, size).round(),
    ]
    for draw in draws * 8:
        rows = draw((int(rng.integers(3, 200)), width + 1)).astype(int)
        grades = rng.choice(["good", "average", "poor"] if len(rows) > 30 else ["good"], len(rows))
        lines = [[*(f"x{at}" for at in range(width)), "label", "grade"], *zip(*rows.T, grades, strict=True)]
        assert read_text("".join(",".join(map(str, line)) + "\n" for line in lines)).rows == len(rows)


def test_rows_to_answer_are_never_left_out(read_text):
    model = {"model_features": ("region", "units"), "model_columns": (Column("category"), NUMBER)}
    assert read_text(HEADER + "".join(TABLES["subtotals"]), labelled=False, **model).rows == len(ROWS) + 4
