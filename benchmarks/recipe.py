"""The shipped recipe that takes MNIST to 99.0%."""

from benchmarks.datasets import REPOSITORY
from benchmarks.layers import Convolution, Dense, MaxPool
from benchmarks.networks import DIGIT, Net
from benchmarks.tasks import Task

SCRIPT = REPOSITORY / "examples" / "digits-conv.nn"
NET = Net(
    SCRIPT.stem,
    DIGIT,
    (
        Convolution(16, 5),
        MaxPool(),
        Convolution(32, 3),
        MaxPool(),
        Dense(128, "rlinear"),
        Dense(10, "softmax"),
    ),
)
"""The script's net, for the peers. The benchmark checks that the two agree."""
TASK = Task(NET, 64, "mnist", "adamw", weight_decay=0.0424)
EPOCHS = 1
PEAK_RATE = 0.01
