"""Training: from a network and arrays to a model. Start reading at `fit.train`.

A `Job` is what the user asked for. It is prepared as a `Problem`: the task, the targets and the split of the
rows. A recipe then makes a `Design` for that: the network, its loss and its optimiser. `loop` trains the
design's step epoch by epoch through the `driver`, which `ns.Trainer`, `netsharp.cntk` and BrainScript share.
"""

from netsharp.options import Settings
from netsharp.training.driver import DivergenceError
from netsharp.training.fit import train
from netsharp.training.progress import Epoch, Observer, Outline, Plan
from netsharp.training.result import Outcome, TrainingResult

__all__ = [
    "DivergenceError",
    "Epoch",
    "Observer",
    "Outcome",
    "Outline",
    "Plan",
    "Settings",
    "TrainingResult",
    "train",
]
