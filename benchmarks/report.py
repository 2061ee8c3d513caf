"""Markdown tables, printed a line at a time as the results come, and kept as JSON for printing again."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


class Report:
    def __init__(self, machine: str, path: Path | None = None) -> None:
        self.failed = False
        self._machine, self._path = machine, path
        self._tables: list[dict[str, Any]] = []
        self._waiting_notes: list[str] = []
        print(machine)
        self._save()

    def table(self, title: str, *columns: str) -> None:
        self.print_notes()
        self._tables.append({"title": title, "columns": columns, "rows": [], "notes": []})
        print(f"\n### {title}\n\n{_line(*columns)}\n{_line(*['---'] * len(columns))}", flush=True)

    def row(self, *cells: object) -> None:
        self._tables[-1]["rows"].append([str(cell) for cell in cells])
        print(_line(*cells), flush=True)
        self._save()

    def note(self, text: str) -> None:
        """It is printed under the table, once that is complete."""
        self._tables[-1]["notes"].append(text)
        self._waiting_notes.append(text)
        self._save()

    def print_notes(self) -> None:
        if self._waiting_notes:
            print("", *(f"- {note}" for note in self._waiting_notes), sep="\n", flush=True)
        self._waiting_notes = []

    @contextmanager
    def surviving(self, name: str) -> Iterator[None]:
        """One failed measurement is reported, and doesn't cost the rest of a long run."""
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.failed = True
            if self._tables:
                self.note(f"{name} **failed**: {type(error).__name__}: {str(error).partition(chr(10))[0]}")

    def _save(self) -> None:
        if self._path:
            self._path.write_text(json.dumps({"machine": self._machine, "tables": self._tables}, indent=1))


def print_saved(path: Path) -> None:
    saved = json.loads(path.read_text())
    report = Report(saved["machine"])
    for table in saved["tables"]:
        report.table(table["title"], *table["columns"])
        for row in table["rows"]:
            report.row(*row)
        for note in table["notes"]:
            report.note(note)
    report.print_notes()


def verdict(met: bool | None) -> str:
    return {True: "met", False: "**missed**", None: "needs the peers"}[met]


def _line(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"
