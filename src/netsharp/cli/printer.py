"""The listener that prints how the API's work goes, on standard error."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, closing

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from netsharp.api.interface import Listener
from netsharp.cli import terminal
from netsharp.cli.terminal import messages, plain, say, show_notes


class CountingBar:
    """Call it with the things done and their total. It shows on a terminal, until they are all done."""

    def __init__(self, title: str = "Reading photos") -> None:
        columns = TextColumn(title), BarColumn(bar_width=20), MofNCompleteColumn()
        self._bar = Progress(
            *columns,
            TimeRemainingColumn(compact=True),
            console=messages(),
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("")

    def __call__(self, done: int, total: int) -> None:
        self._bar.update(self._task, completed=done, total=total)
        if done == total:
            self.close()
        elif self._bar.console.is_interactive:
            self._bar.start()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


class Printer(Listener):
    """Prints notes, and shows a spinner or a bar while a step runs."""

    def __init__(self) -> None:
        self.wording = terminal.wording

    def noted(self, notes: Iterable[str], origin: str | None = None) -> None:
        show_notes(notes, origin)

    def wrote(self, sentence: str) -> None:
        say(sentence)

    def explaining(self, what: str) -> None:
        show_notes([f"the baseline and the effects add up to {what}"])

    def busy(self, activity: str) -> AbstractContextManager[object]:
        return messages().status(plain(activity), spinner="line")

    def decoding(self) -> AbstractContextManager[CountingBar]:
        return closing(CountingBar())
