"""`netsharp run`, which runs a BrainScript config and prints how it goes."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from netsharp.brainscript import Epoch, Listener, run
from netsharp.cli.printer import CountingBar
from netsharp.cli.terminal import messages, new_table, plain, results, show_diagnostic, show_json, show_notes
from netsharp.frontends.diagnostics import Diagnostic
from netsharp.wording import counted


def run_config(config: str, settings: Sequence[str], threads: int | None, json: bool) -> None:
    limit = [f"numCPUThreads={threads}"] if threads else []
    with closing(CountingBar("Samples")) as bar:
        outcome = run(config, *settings, *limit, listener=_Shown(bar, shows_scores=not json))
    if json:
        history, test = list(map(vars, outcome.history)), {"test": outcome.test} if outcome.test else {}
        show_json({**test, "history": history, "written": list(map(str, outcome.written))})


class _Shown(Listener):
    def __init__(self, bar: CountingBar, shows_scores: bool) -> None:
        self._bar, self._shows_scores, self._console = bar, shows_scores, messages()

    def warn(self, warning: Diagnostic) -> None:
        show_diagnostic(f"{warning}\n")

    def note(self, text: str) -> None:
        show_notes([text])

    def say(self, text: str) -> None:
        self._console.print(plain(text), soft_wrap=True)

    def advanced(self, done: int, total: int) -> None:
        self._bar(done, total)

    def trained(self, epoch: Epoch, epochs: int) -> None:
        validation = f"   validation: {_listed(epoch.validation)}" if epoch.validation else ""
        number = f"{epoch.number:>{len(str(epochs))}}/{epochs}"
        self.say(f"Epoch {number}   {_listed(epoch.means)}{validation}   {epoch.seconds:.2f} s")

    def tested(self, command: str, samples: int, means: dict[str, float]) -> None:
        if self._shows_scores:
            table = new_table(command, f"Mean of {counted(samples, 'sample')}")
            for name, mean in means.items():
                table.add_row(plain(name), f"{mean:.6g}")
            results().print(table)


def _listed(means: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {mean:.6f}" for name, mean in means.items())
