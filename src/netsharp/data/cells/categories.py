"""Which text means a gap, a Boolean, a category or a class. Exports must follow the same rules."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import nan

from netsharp.data.schema import UNSEEN, Column
from netsharp.wording import listed, quoted

GAPS = frozenset(
    {
        "",
        "?",
        "na",
        "n/a",
        "nan",
        "nat",
        "null",
        "<na>",
        "\\n",
        "#n/a",
        "#div/0!",
        "#value!",
        "#ref!",
        "#num!",
    }
)
"""The text that marks a missing value in any column. This set and the next two are in lower case."""
GAPS_AMONG_VALUES = GAPS | {
    "none",
    "nil",
    "missing",
    "unknown",
    "n.a.",
    "(null)",
    "(blank)",
    "#name?",
    "#null!",
    "0000-00-00",
    ".",
    "..",
    "-",
    "--",
    "\u2013",
    "\u2014",
}
"""Among numbers and dates these can't be an answer. Among words they can."""
TRUTHS = dict.fromkeys(("true", "yes", "t", "y", "1"), 1.0) | dict.fromkeys(
    ("false", "no", "f", "n", "0"), 0.0
)

_CLEAR_TRUTHS = {"true", "false", "yes", "no"}
_LONGEST_CODE = 2
"""In text this short, letter case may be all that tells two values apart, as in `Aa` and `aa`."""
_NARROW_FORMS = {wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)}
_ABBREVIATION = re.compile(
    "(?!(LOW|MED|HIGH|GOOD|BAD|PASS|FAIL|POS|NEG|WIN|LOSS|ON|OFF|UP|DOWN|MALE)$)[A-Z]{2,5}"
)
_WHOLE_WITH_ZEROS = re.compile(r"(-?[0-9]+)\.0+")


def tidy(text: str) -> str:
    """Remove differences that nobody can see: padding, repeated spaces, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def spelling(text: str) -> str:
    """Give a category's stored form. 3.0 is 3, since one gap makes pandas write a whole column so."""
    text = tidy(text)
    whole = _WHOLE_WITH_ZEROS.fullmatch(text)
    return whole[1] if whole else text


def narrow(name: str) -> str:
    """Put ASCII for the full-width forms that East Asian keyboards type."""
    return name.translate(_NARROW_FORMS)


def without_slips(name: str) -> str:
    """Undo common typing slips: full-width letters, and a dot after the last word.

    After a short code such as `St`, a dot may mean something, so it stays.
    """
    name = narrow(name)
    word = name.removesuffix(".")
    return word if word[-1:].isalpha() and (len(word) > _LONGEST_CODE or word.lower() == "no") else name


def slips_among(names: Sequence[str]) -> dict[str, str]:
    """Map each name that is only a typing slip for another name to that other."""
    slipped = {name: meant for name in names if (meant := without_slips(name)) != name}
    if not slipped:
        return {}
    others = tuple(name for name in names if name not in slipped)
    match = matcher(Column("category", others))
    return {name: others[int(code)] for name, meant in slipped.items() if (code := match(meant)) >= 0}


def matcher(column: Column) -> Callable[[str], float]:
    """Make the function that maps a cell's text to a category's code, a Boolean, NaN or UNSEEN.

    The text's `spelling` is looked up as it is; then, in lower case, among the gaps; then among the
    categories in lower case, where it must fit only one; then among the slips that training met.
    """
    exact, loose = lookups(column)

    def match(text: str) -> float:
        name = spelling(text)
        return exact[name] if name in exact else loose.get(name.lower(), UNSEEN)

    return match


def lookups(column: Column) -> tuple[dict[str, int], dict[str, float]]:
    """Build the two tables that `matcher` uses: one for a spelling as it is, and one for its lower case."""
    exact = {name: code for code, name in enumerate(column.categories)}
    loose: dict[str, float] = {}
    for name, code in exact.items():
        loose[name.lower()] = UNSEEN if name.lower() in loose else code
    if all(name.isdecimal() for name in exact):  # spreadsheets drop the zero of 02134, and add it back
        width = max(map(len, exact), default=0)
        for forms in ([name.lstrip("0") or "0" for name in exact], [name.zfill(width) for name in exact]):
            loose |= {form: code for code, form in enumerate(forms)} if len(set(forms)) == len(forms) else {}
    if column.kind == "boolean":
        loose = TRUTHS | dict.fromkeys(GAPS_AMONG_VALUES, nan)
    loose |= dict.fromkeys(GAPS, nan)
    for name in map(spelling, column.variants):
        meant = without_slips(name)
        if (found := exact[meant] if meant in exact else loose.get(meant.lower(), UNSEEN)) >= 0:
            loose.setdefault(name.lower(), found)
    return exact, loose


def are_truths(names: Sequence[str]) -> bool:
    words = {name.lower() for name in names}
    return words in ({"y", "n"}, {"t", "f"}) or (words <= TRUTHS.keys() and bool(words & _CLEAR_TRUTHS))


def merged(names: Sequence[str], counts: Sequence[int]) -> dict[str, str | None]:
    """Map each tidy name to the commonest of its variants in letter case, or to None if it marks a gap."""
    totals: dict[str, int] = defaultdict(int)
    for name, count in zip(names, counts, strict=True):
        totals[name] += count
    result: dict[str, str | None] = dict.fromkeys(_gap_markers(list(totals)))
    if len(set(map(str.lower, totals))) == len(totals):
        return dict(zip(totals, totals, strict=True)) | result
    variants: dict[str, list[str]] = defaultdict(list)
    for name in totals:
        if name not in result:
            variants[caseless(name)].append(name)
    for alike in variants.values():
        if len(alike) > 1 and _are_one(alike):
            result |= dict.fromkeys(alike, max(alike, key=totals.__getitem__))
        else:
            result |= {name: name for name in alike}
    return result


def _gap_markers(names: list[str]) -> set[str]:
    markers = {name for name in names if name.lower() in GAPS}
    others = [name for name in names if name not in markers] if markers else []
    codes = {name for name in others if _ABBREVIATION.fullmatch(name)}
    if len(others) > 1 and 2 * len(codes) >= len(others) and not are_truths(others):
        markers -= {"NA"}  # North America, or Namibia
    if len(others) > 2 and all(len(name) <= 2 and name.istitle() for name in others):
        markers -= {"Na"}  # sodium
    if len(others) > 2 and all(len(name) == 1 for name in others) and not "".join(others).isalnum():
        markers -= {"?"}  # one punctuation mark among others
    return markers


def caseless(name: str) -> str:
    """Put a name in lower case, unless it is so short that this may be another name."""
    return name.lower() if len(name) > _LONGEST_CODE or name.lower() in _CLEAR_TRUTHS else name


def _are_one(alike: list[str]) -> bool:
    lower = alike[0].lower()
    # People write iPhone, IPHONE and Iphone. Two odd mixtures, such as aBx3 and AbX3, are keys.
    return len(set(alike) - {lower, lower.upper(), lower.title(), lower.capitalize()}) <= 1


def as_classes(chosen: dict[str, str | None], classes: Sequence[str]) -> dict[str, str | None]:
    """Respell labels as a model's classes are spelled. "yes." is "yes" where that is a label too."""
    known = set(classes)
    targets = known or set(filter(None, chosen.values()))
    by_case: dict[str, str | None] = {}
    for name in classes:
        by_case[caseless(name)] = None if caseless(name) in by_case else name

    def respelled(name: str, merged_name: str | None) -> str | None:
        if name in known or merged_name is None:
            return name if name in known else None
        undotted = narrow(merged_name).removesuffix(".")
        if undotted in targets and undotted.strip("."):
            return undotted
        return by_case.get(caseless(name)) or by_case.get(caseless(undotted)) or merged_name

    return {name: respelled(name, merged_name) for name, merged_name in chosen.items()}


def _difference(name: str, new: str) -> str:
    if len(name) > len(new):
        return "end in an extra dot"
    return "differ in letter case" if name.lower() == new.lower() else "have full-width letters"


def remarks(chosen: dict[str, str | None], classes: Sequence[str]) -> Iterator[str]:
    """Write the notes on labels that were read as others, or that look alike and were not."""
    changed = [(name, new) for name, new in chosen.items() if new and new != name]
    by_cause: dict[str, list[tuple[str, str]]] = {}
    for name, new in changed:
        by_cause.setdefault(_difference(name, new), []).append((name, new))
    for cause, pairs in sorted(by_cause.items(), reverse=True):
        yield f"some labels {cause}, so {quoted(pairs[0][0])} is read as {quoted(pairs[0][1])}" + (
            f", and likewise {listed([name for name, _ in pairs[1:]])}" if pairs[1:] else ""
        )
    seen: dict[str, str] = {}
    for name in () if classes else dict.fromkeys(filter(None, chosen.values())):
        if (first := seen.setdefault(name.lower(), name)) != name:
            yield (
                f"the labels {quoted(first)} and {quoted(name)} differ only in letter case, and count as "
                "different classes; if they are one, spell them alike"
            )
            return
