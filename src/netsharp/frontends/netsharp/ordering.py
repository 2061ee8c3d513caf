"""Putting declarations, which may come in any order, after those that they use."""

from collections.abc import Mapping, Sequence

from netsharp.frontends.codes import Code
from netsharp.frontends.diagnostics import Report
from netsharp.frontends.netsharp.syntax import Name


def dependency_order(uses: Mapping[str, Sequence[Name]], report: Report, verb: str) -> list[str]:
    """The keys, each after those that it uses and otherwise in their own order. Cycles are reported."""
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
