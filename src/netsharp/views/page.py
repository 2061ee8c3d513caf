"""A page of cards that needs no other file. The studio shows its `main` element."""

from importlib.resources import files
from xml.etree.ElementTree import Element

from netsharp.views.markup import Child, as_html, tag

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(title: str, subtitle: str, content: Child) -> str:
    style = tag("style")
    style.text = files("netsharp.views").joinpath("report.css").read_text("utf-8")
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title} · netsharp"),
        style,
    ]
    header = tag("header", tag("p.quiet", "netsharp report"), tag("h1", title), tag("p.quiet", subtitle))
    body = tag("body.report", header, tag("main.results", content))
    return "<!doctype html>\n" + as_html(tag("html", tag("head", head), body, lang="en"))


def card(title: str, hint: str | None, *content: Child, is_wide: bool = False) -> Element:
    heading = tag("header", tag("h2", title), hint and tag("p.quiet", hint))
    return tag("section.card.wide" if is_wide else "section.card", heading, content)
