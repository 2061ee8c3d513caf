"""Numbers as people write them: with a decimal point or a decimal comma, perhaps grouped in thousands."""

import re

import polars as pl

_SPACES = "' \u2019"
_NUMBER_LIKE = re.compile(rf"[-+\u2212]?[.,]?\d[\d.,{_SPACES}\xa0\u202f]*([eE][-+]?\d+)?")


def looks_numeric(cell: str) -> bool:
    """A loose test, for telling data from headings."""
    return _NUMBER_LIKE.fullmatch(cell.strip()) is not None


def tidied(cells: pl.Series) -> pl.Series:
    """Without surrounding spaces, full-width digits, no-break spaces or typographic minus signs."""
    if (cells.str.len_bytes() != cells.str.len_chars()).any():
        # NFKC alone would turn 10 with a raised 2 into 102, so only these two kinds go through it.
        plain = cells.str.normalize("NFKC").str.replace_all("\u2212", "-", literal=True)
        cells = plain.zip_with(cells.str.contains("^[\x00-\x7f\uff01-\uff5e\u2212\u2019\\s]*$"), cells)
    return cells.str.strip_chars()


def in_plain_notation(cells: pl.Series, mark: str) -> pl.Series:
    """Tidied cells with a decimal point and no grouping; null where that isn't a number."""
    other = "," if mark == "." else "."
    grouping = f"[{other}{_SPACES}]"
    if cells.str.contains(grouping).any():
        well_grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({grouping}\d{{3}})+([{mark}]\d*)?$")
        cells = cells.str.replace_all(grouping, "").zip_with(well_grouped, cells)
    if mark == ",":
        cells = cells.set(cells.str.contains(".", literal=True), None).str.replace(",", ".", literal=True)
    return cells.set(cells.cast(pl.Float64, strict=False).is_null(), None)


def are_numbers(cells: pl.Series) -> pl.Series:
    """Which tidied cells are finite numbers with one mark or the other."""
    by_point, by_comma = (in_plain_notation(cells, mark).cast(pl.Float64).is_finite() for mark in ".,")
    return (by_point | by_comma).fill_null(False)


def decimal_marks(cells: pl.Series, separator: str) -> tuple[str, ...]:
    """The marks that tidied cells may be using: none for whole numbers, both when they are like 1,234."""
    marked = cells.filter(cells.str.contains("[.,]"))
    by_point, by_comma = (in_plain_notation(marked, mark).count() for mark in ".,")
    if by_point != by_comma:
        return ("." if by_point > by_comma else ",",)
    if not by_point:
        return ()
    # Only a semicolon suggests a country where 1.234 is a thousand and more.
    has_comma = marked.str.contains(r"\d,\d").any()
    return (".", ",") if has_comma or separator == ";" else (".",)
