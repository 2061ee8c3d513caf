"""Progress reports for TensorBoard, under the tags that CNTK gives them."""

from pathlib import Path
from typing import Any
from uuid import uuid4

from netsharp.cntk.errors import call_error, refuse
from netsharp.cntk.logging.progress_print import ProgressWriter, Span, mean_over
from netsharp.errors import needs_extra


class TensorBoardProgressWriter(ProgressWriter):
    """Only rank 0 writes. The graph of `model` is left out."""

    def __init__(
        self,
        freq: int | None = None,
        log_dir: str | Path = ".",
        rank: int | None = None,
        model: Any = None,
    ) -> None:
        try:
            from tensorboardX import SummaryWriter
        except ImportError as error:
            raise call_error(needs_extra("writing for TensorBoard", "cntk")) from error
        super().__init__(freq)
        # Files are named by the second, so without a suffix two writers could take the same one.
        self._writer = SummaryWriter(
            str(Path(log_dir).absolute()),
            flush_secs=5,
            filename_suffix=f".{uuid4().hex}",
            write_to_disk=not rank,
        )
        self.closed = False

    def write_value(self, name: str, value: float, step: int) -> None:
        if self.closed:
            raise call_error("this TensorBoardProgressWriter has been closed")
        self._writer.add_scalar(str(name), float(value), int(step))

    def write_image(self, name: str, data: Any, step: int) -> None:
        refuse("write_image", "use tensorboardX's add_images")

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
        self.closed = True

    def on_write_training_update(self, samples: Span, updates: Span, loss: Span, metric: Span) -> None:
        self.write_value("minibatch/avg_loss", mean_over(loss, samples), self._updates)
        self.write_value("minibatch/avg_metric", mean_over(metric, samples), self._updates)

    def on_write_training_summary(
        self, samples: int, updates: int, summaries: int, loss: float, metric: float, milliseconds: float
    ) -> None:
        self.write_value("summary/avg_loss", loss / max(1, samples), summaries)
        self.write_value("summary/avg_metric", metric / max(1, samples), summaries)

    def on_write_test_summary(
        self, samples: int, updates: int, summaries: int, metric: float, milliseconds: float
    ) -> None:
        kind, step = ("minibatch", self._updates) if self._updates else ("summary", summaries)
        self.write_value(f"{kind}/test_avg_metric", metric / max(1, samples), step)
