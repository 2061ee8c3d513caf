"""Labels that differ from a class only in letter case, width or a final dot, and the notes that say so."""

from collections.abc import Iterator, Sequence

from netsharp.data.categories import caseless, narrow
from netsharp.wording import listed, quoted


def as_classes(chosen: dict[str, str | None], classes: Sequence[str]) -> dict[str, str | None]:
    """A model's own spelling wins, and "yes." is "yes" where that is a label too."""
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
