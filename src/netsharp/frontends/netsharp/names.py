"""Name resolution, which finds duplicate, unknown and cyclic names, and orders declarations by their uses."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol, TypeVar

from netsharp.frontends.diagnostics import MAX_ERRORS, Code, Report, Span, close_spelling, listed
from netsharp.frontends.netsharp.lexer import (
    LOST_LINE_BREAK,
    constant_pattern,
    find_in_comments,
    layer_pattern,
    role_pattern,
)
from netsharp.frontends.netsharp.syntax import Declarations, Name, Role


class Named(Protocol):
    @property
    def name(self) -> Name: ...


Declared = TypeVar("Declared", bound=Named)


def by_name(declarations: Iterable[Declared], what: str, report: Report) -> dict[str, Declared]:
    """Returns the first declaration of each name, and reports later ones."""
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
    """Reports names that are used but not declared, once for each cause, which it names if it can."""

    def __init__(self, tree: Declarations, report: Report) -> None:
        self._tree = tree
        self._report = report
        self._reported: set[tuple[str, str]] = set()
        self._blamed_comments: set[Span] = set()

    def layer(self, name: Name, declared: Mapping[str, Named]) -> None:
        help = f"choose from {listed(declared)}" if 0 < len(declared) <= 8 else None
        self._name(Code.UNKNOWN_LAYER, "layer", name, declared, layer_pattern(name.text), help)

    def constant(self, name: Name, declared: Mapping[str, Named], help: str | None = None) -> None:
        pattern = constant_pattern(name.text)
        self._name(Code.UNKNOWN_CONSTANT, "constant", name, declared, pattern, help)

    def role(self, role: Role, span: Span, help: str) -> None:
        message = f"the script has no {role} layer"
        if not self._tree.unread_words and not self._blame_comment(
            Code.STRUCTURE, message, role_pattern(role)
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
        found = find_in_comments(self._report.source, self._tree.comments, pattern)
        if found and found[0] not in self._blamed_comments:
            self._blamed_comments.add(found[0])
            message += ": its declaration is inside a `//` comment"
            self._report.error(code, message, found[1], LOST_LINE_BREAK)
        return found is not None


def dependency_order(uses: Mapping[str, Sequence[Name]], report: Report, verb: str) -> list[str]:
    """Sorts the keys topologically, keeping their own order where it is free, and reports cycles."""
    finished: dict[str, None] = {}
    in_reported_cycle: set[str] = set()
    for root in uses:
        # An explicit stack, since chains may be thousands long.
        path, unvisited = [root], {root: iter(uses[root])}
        while path:
            use = next(unvisited[path[-1]], None)
            if use is None:
                del unvisited[path[-1]]
                finished[path.pop()] = None
            elif use.text in unvisited:
                if in_reported_cycle.isdisjoint([use.text, path[-1]]):
                    cycle = path[path.index(use.text) :]
                    in_reported_cycle.update(cycle)
                    _report_cycle(cycle, use, report, verb)
            elif use.text in uses and use.text not in finished:
                path.append(use.text)
                unvisited[use.text] = iter(uses[use.text])
    return list(finished)


def _report_cycle(cycle: list[str], use: Name, report: Report, verb: str) -> None:
    steps = [f"`{name}`" for name in [*cycle, use.text]]
    if len(steps) > 8:
        steps[4:-3] = ["..."]
    notes = [f"{steps[0]} {verb} " + f", which {verb} ".join(steps[1:])] if len(cycle) > 1 else []
    report.error(Code.CYCLE, f"`{use.text}` {verb} itself", use.span, notes=notes)
