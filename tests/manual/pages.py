"""Every Markdown page of the project, taken apart."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int


@dataclass
class Page:
    path: Path

    @property
    def name(self):
        return self.path.relative_to(ROOT).as_posix()

    @cached_property
    def text(self):
        return self.path.read_text("utf-8")

    @cached_property
    def _tokens(self):
        return MarkdownIt().enable("table").parse(self.text)

    def _inline(self, *kinds):
        return [child for token in self._tokens for child in token.children or () if child.type in kinds]

    @property
    def blocks(self):
        return [Block(x.info, x.content, x.map[0] + 1) for x in self._tokens if x.tag == "code"]

    @property
    def spans(self):
        """The code inside sentences and tables."""
        return [span.content for span in self._inline("code_inline")]

    @property
    def links(self):
        marked = [x.attrGet("href") or x.attrGet("src") for x in self._inline("link_open", "image")]
        html = "".join(x.content for x in self._tokens if x.type == "html_block")
        return marked + re.findall(r'(?:href|src)="(.*?)"', html)

    @property
    def anchors(self):
        """As GitHub makes them of the headings."""
        titles = [
            self._tokens[at + 1].content for at, x in enumerate(self._tokens) if x.type == "heading_open"
        ]
        counts = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
        return {f"{slug}-{n}" if n else slug for slug, count in counts.items() for n in range(count)}


PAGES = [Page(path) for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])]
