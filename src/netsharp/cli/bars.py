"""Progress bars that count things, such as photos as they are decoded."""

import warnings

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from netsharp.cli.terminal import messages

# Pillow warns of damaged camera notes in photos that it decodes well.
warnings.filterwarnings("ignore", module=r"PIL\.")


class CountingBar:
    """Call it with the things done and their total. It shows on a terminal, until they are all done."""

    def __init__(self, title: str) -> None:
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


class DecodingBar(CountingBar):
    def __init__(self) -> None:
        super().__init__("Reading photos")
