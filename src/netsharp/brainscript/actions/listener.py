"""What a run tells its caller while it works."""

from dataclasses import dataclass

from netsharp.frontends.diagnostics import Diagnostic


@dataclass(frozen=True)
class Epoch:
    number: int
    """From 1."""
    samples: int
    seconds: float
    means: dict[str, float]
    """Of the criterion and the evaluation nodes, each from before its minibatch's step."""
    validation: dict[str, float]
    """The same afterwards on the `cvReader`'s data, if there is one."""


class Listener:
    """This one ignores everything."""

    def warn(self, warning: Diagnostic) -> None: ...

    def note(self, text: str) -> None: ...

    def say(self, text: str) -> None:
        """A step that begins or has ended."""

    def advanced(self, done: int, total: int) -> None:
        """Samples of the present epoch or test, about ten times a second."""

    def trained(self, epoch: Epoch, epochs: int) -> None: ...

    def tested(self, command: str, samples: int, means: dict[str, float]) -> None: ...
