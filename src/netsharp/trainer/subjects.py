"""What a trainer trains: a module, a loss and an optimiser, as the compiler takes them."""

from collections.abc import Callable, Container
from typing import Any

from netsharp import nn
from netsharp.nn.snapshot import Snapshot


class Subject:
    """Those of `netsharp.nn`. `trainer.pytorch` has the subclass for PyTorch's, which needs the rest."""

    takes_whole_batches = False
    """See `StepCache`. The layers of `netsharp.nn` need to know which axis is the batch."""
    is_agreed = False
    """Whether several ranks have all been given the first one's weights."""

    def __init__(self, module: nn.Module, loss: Callable[..., Any], optimizer: nn.optim.Optimizer) -> None:
        self.module, self.loss, self.optimizer = module, loss, optimizer

    def loss_of(self, given: Any, named: Any, target: Any) -> Any:
        """The loss, for traced arguments of `forward` by position and by name."""
        output = self.module(*given, **named)
        return self.loss(output) if target is None else self.loss(output, target)

    def snapshot(self) -> Snapshot:
        """The Python values that a trace depends on."""
        return Snapshot(self.module, self.loss, self.optimizer.state)

    def structure(self) -> object:
        """A value that changes if the step must be traced again, for a reason that `snapshot` cannot see."""
        return None

    def before_call(self) -> None:
        """The user may have changed anything since the last call."""

    def after_trace(self) -> None:
        """A step has been traced, which may have given the optimiser new state."""

    def before_steps(self, changing: Container[nn.Tensor]) -> None:
        """The compiled step holds the weights, and is about to change these."""

    def after_steps(self, settles: bool) -> None:
        """The user gets control again. With `settles`, more steps are not expected soon."""
