"""Markdown tables, printed a line at a time as the results come."""


def print_header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def verdict(met: bool | None) -> str:
    return {True: "met", False: "**missed**", None: "needs the peers"}[met]
