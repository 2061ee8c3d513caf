"""Reporting names that are declared twice or not at all."""

from collections.abc import Iterable, Mapping
from typing import Protocol, TypeVar

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import MAX_ERRORS, Report, Span, close_spelling, listed
from netsharp.frontends.netsharp import comments
from netsharp.frontends.netsharp.syntax import Declarations, Name, Role


class Named(Protocol):
    @property
    def name(self) -> Name: ...


Declared = TypeVar("Declared", bound=Named)


def by_name(declarations: Iterable[Declared], what: str, report: Report) -> dict[str, Declared]:
    """The first declaration of each name. Later ones are reported."""
    table: dict[str, Declared] = {}
    for declaration in declarations:
        name = declaration.name
        first = table.setdefault(name.text, declaration)
        if first is not declaration:
            note = f"the first is on line {report.source.line_of(first.name.span)}"
            report.error(
                Code.DUPLICATE, f"the {what} `{name.text}` is declared twice", name.span, notes=[note]
            )
    return table


class MissingNames:
    """Reports what is used but not declared: once for each cause, and naming the cause where it can."""

    def __init__(self, tree: Declarations, report: Report) -> None:
        self._tree = tree
        self._report = report
        self._reported: set[tuple[str, str]] = set()
        self._blamed_comments: set[Span] = set()

    def layer(self, name: Name, declared: Mapping[str, Named]) -> None:
        help = f"choose from {listed(declared)}" if 0 < len(declared) <= 8 else None
        self._name(Code.UNKNOWN_LAYER, "layer", name, declared, comments.layer_pattern(name.text), help)

    def constant(self, name: Name, declared: Mapping[str, Named], help: str | None = None) -> None:
        pattern = comments.constant_pattern(name.text)
        self._name(Code.UNKNOWN_CONSTANT, "constant", name, declared, pattern, help)

    def role(self, role: Role, span: Span, help: str) -> None:
        message = f"the script has no {role} layer"
        if not self._tree.unread_words and not self._blame_comment(
            Code.STRUCTURE, message, comments.role_pattern(role)
        ):
            self._report.error(Code.STRUCTURE, message, span, help)

    def _name(
        self,
        code: Code,
        what: str,
        name: Name,
        declared: Mapping[str, Named],
        pattern: str,
        help: str | None = None,
    ) -> None:
        if name.text in self._tree.unread_words or (what, name.text) in self._reported:
            return
        if len(self._reported) > 2 * MAX_ERRORS:
            return  # one comment can explain thousands of names, and each costs a search
        self._reported.add((what, name.text))
        message = f"no {what} is named `{name.text}`"
        if self._blame_comment(code, message, pattern):
            return
        if spelling := close_spelling(name.text, declared):
            line = self._report.source.line_of(declared[spelling].name.span)
            help = f"`{spelling}` is declared on line {line}"
        self._report.error(code, message, name.span, help)

    def _blame_comment(self, code: Code, message: str, pattern: str) -> bool:
        found = comments.find_in_comments(self._report.source, self._tree.comments, pattern)
        if found and found[0] not in self._blamed_comments:
            self._blamed_comments.add(found[0])
            message += ": its declaration is inside a `//` comment"
            self._report.error(code, message, found[1], comments.LOST_LINE_BREAK)
        return found is not None
