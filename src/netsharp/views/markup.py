"""HTML and SVG as trees, so that whatever a user's text holds, it is written as text."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias
from xml.etree.ElementTree import Element, tostring

from netsharp.wording import printable

Child: TypeAlias = Element | str | Iterable["Child"] | None


def tag(name: str, *children: Child, **attributes: str | float | None) -> Element:
    """Make an element. `name` may have classes, as in "div.card", and an attribute's _ stands for -."""
    name, *classes = name.split(".")
    element = Element(name, {"class": " ".join(classes)} if classes else {})
    for key, value in attributes.items():
        if value is not None:
            element.set(key.replace("_", "-"), printable(value) if isinstance(value, str) else f"{value:.5g}")
    _append(element, children)
    return element


def _append(element: Element, child: Child) -> None:
    if isinstance(child, Element):
        element.append(child)
    elif isinstance(child, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + printable(child)
    elif isinstance(child, str):
        element.text = (element.text or "") + printable(child)
    elif child is not None:
        for inner in child:
            _append(element, inner)


def table(headings: Sequence[str], rows: Iterable[Sequence[Child]], label: str) -> Element:
    """A table in which each row's first cell is its heading."""
    head = tag("tr", (tag("th", heading, scope="col") if heading else tag("td") for heading in headings))
    body = (tag("tr", tag("th", first, scope="row"), (tag("td", c) for c in cells)) for first, *cells in rows)
    return scrolling(tag("table.grid", tag("thead", head), tag("tbody", body)), label)


def scrolling(content: Element, label: str) -> Element:
    """Wrap what may be wider than the screen, so that the keyboard can scroll it too."""
    return tag("div.scrolls", content, tabindex=0, role="group", aria_label=label)


def as_html(element: Element) -> str:
    return tostring(element, "unicode", method="html")


def as_xml(element: Element) -> str:
    return tostring(element, "unicode")
