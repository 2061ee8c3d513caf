"""The quick way for a few dicts gives what the general one does, or else nothing."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from netsharp.data import ReadOptions
from netsharp.data.columns.passes import read_table
from netsharp.data.columns.plain_rows import PlainRows
from netsharp.data.formats.frames import frame_table
from netsharp.data.header import Header
from netsharp.data.schema import NUMBER, Column
from netsharp.data.selection import Selection

COLUMNS = {
    "size": NUMBER,
    "stamp": Column(origin=1e9),
    "plan": Column("category", ("basic", "3", "True")),
    "member": Column("boolean"),
    "joined": Column("date", origin=19_600.0, date_order="dmy"),
}
ZONES = st.sampled_from(["", "Z", "+05:30", "-08:00"])
MOMENTS = st.datetimes().filter(lambda moment: moment.year >= 1000)
CELLS = {
    "size": st.integers(-300, 300) | st.floats(-1e30, 1e30) | st.just(float("nan")),
    "stamp": st.integers(10**9, 10**9 + 1000),
    "plan": st.sampled_from(["basic", " BASIC", 3, "3.0", True, "n/a", ""]),
    "member": st.sampled_from([True, False, 0, 1, "Yes", "-"]),
    "joined": MOMENTS.map(lambda moment: str(moment.date())) | st.builds("{}{}".format, MOMENTS, ZONES),
}
ROW = {"size": 1, "stamp": 1, "plan": "basic", "member": True, "joined": "2024-01-02"}
QUICK = PlainRows(tuple(COLUMNS), tuple(COLUMNS.values()))


@given(
    st.lists(st.fixed_dictionaries({name: st.none() | CELLS[name] for name in CELLS}), min_size=1, max_size=3)
)
def test_plain_values_are_read_as_in_any_table(rows):
    names, width = tuple(COLUMNS), len(COLUMNS)
    wanted = ReadOptions(model_width=width, model_columns=tuple(COLUMNS.values()))
    table = frame_table(rows, Header(names, True, "X"))
    expected = read_table(table, Selection(tuple(range(width)), (), (), names), wanted, None)
    np.testing.assert_allclose(QUICK.features(rows), expected.features, rtol=2e-7, atol=1e-9)


def test_what_needs_a_note_or_an_error_is_left_alone():
    odd = [("size", "1,5"), ("size", 1e39), ("size", 10**400), ("plan", "gold"), ("member", 2)]
    for name, cell in [*odd, ("joined", "2024-02-30"), ("joined", "01/02/2024")]:
        assert QUICK.features([ROW, {**ROW, name: cell}]) is None
    for rows in ([], [{"size": 1}], [[1, 2, 3, 4, 5]], [ROW] * 1000):
        assert QUICK.features(rows) is None
    assert PlainRows(["size"], None).features([{"size": None}]) is None
    assert PlainRows(["size"], None).features([{"size": 7}]).dtype == np.uint8
