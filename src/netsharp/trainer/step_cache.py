"""Choosing the compiled step for a batch, and compiling one where none serves."""

from collections.abc import Callable
from typing import Any

from netsharp.errors import NetsharpError, warn
from netsharp.frontends.torch.program import UnsupportedError
from netsharp.graph import Shape
from netsharp.graph.padding import STEPS
from netsharp.options import Settings
from netsharp.trainer.batches import Batch
from netsharp.trainer.compiled import CompiledStep
from netsharp.trainer.subjects import Subject

_KEPT_STEPS = 32
"""Batches of other shapes each have a compiled step of their own."""
_WASTED_BEFORE_WARNING = 8
_EXACT_SHAPES = 2
"""Batches that come in more sizes than these along axis 1 are padded to a few, as sequences are."""
_ONE_STEP = "With a checkpoint, the code must take any number of rows; without one, it need not"


class StepCache:
    """The compiled steps of one subject.

    A step usually serves any number of rows. PyTorch's code may depend on that number, as `view(32, -1)` and
    a contrastive loss do. Such code gets each batch *whole*, as a single row, and so a step for each size.
    """

    def __init__(self, subject: Subject, settings: Settings, lock: Callable[[], Any]) -> None:
        self.subject, self._settings, self._lock = subject, settings, lock
        self._compiled: dict[object, CompiledStep] = {}
        self._last: CompiledStep | None = None
        self._wasted = 0
        """How many compiled steps in a row were out of date after one use."""
        self._shapes: dict[object, set[tuple[Shape, ...]]] = {}
        """The shapes that have been met in each family of batches."""
        self._unmaskable: set[object] = set()
        self._whole: set[object] = set()
        """The families whose batches are taken whole."""
        # Ranks would add their batches up, as they do any sum over rows.
        self._may_be_whole = subject.takes_whole_batches and settings.ranks.count == 1

    def release(self) -> None:
        self.subject.after_steps(settles=True)
        while self._compiled:
            self._compiled.popitem()[1].release()

    def for_batch(self, x: Any, y: Any, max_grad_norm: float | None) -> tuple[CompiledStep, Batch]:
        """The step for one batch, and the batch as that step takes it."""
        compiled = self._last
        batch = compiled and compiled.example.like(x, y)
        if compiled and batch and compiled.serves(batch.rows, max_grad_norm):
            return compiled, batch
        if self._may_be_whole and (batch := Batch.uneven(x, y)):
            compiled = self._for_shape(batch, max_grad_norm)
        else:
            compiled, batch = self._chosen(Batch.of(x, y, self.subject.module), max_grad_norm)
        self._last = compiled
        return compiled, batch

    def for_data(
        self, data: Batch, capacity: int, epochs: int, max_grad_norm: float | None, needs_one_step: bool
    ) -> CompiledStep | None:
        """The step for every batch of some data, or None if the batches must be taken whole."""
        compiled, is_alone = self._compiled.get(data.key), self._settings.ranks.count == 1
        # Sequences and ranks get steps that suit the data, and a new trace reads large arrays again.
        is_reusable = compiled and compiled.snapshot.is_complete and not data.is_ragged and is_alone
        if compiled and is_reusable and compiled.capacity == capacity and compiled.is_current(max_grad_norm):
            return compiled
        if needs_one_step or data.is_ragged or data.family not in self._whole:
            try:
                return self._compile(data, capacity, max_grad_norm, epochs)
            except UnsupportedError as error:
                if data.is_ragged or not self._may_be_whole:
                    raise
                if needs_one_step:
                    raise UnsupportedError(f"{error}. {_ONE_STEP}") from None
        return None

    def _chosen(self, batch: Batch, max_grad_norm: float | None) -> tuple[CompiledStep, Batch]:
        if batch.is_ragged or batch.family not in self._whole:
            try:
                padded = self._for_any_length(batch, max_grad_norm)
                return padded or (self._for_shape(batch, max_grad_norm), batch)
            except UnsupportedError:
                if batch.is_ragged or not self._may_be_whole:
                    raise
        # If this is refused too, its reason is the one that the user must mend.
        compiled = self._for_shape(whole := batch.as_whole(), max_grad_norm)
        self._whole.add(batch.family)
        return compiled, whole

    def _for_shape(self, batch: Batch, max_grad_norm: float | None) -> CompiledStep:
        compiled = self._compiled.get(batch.key)
        if compiled is None:
            if len(self._compiled) == _KEPT_STEPS:
                warn(
                    f"the batches have had over {_KEPT_STEPS} shapes, and each is compiled anew; pad them "
                    "to a few sizes, or give the rows as a list with the steps on each one's first axis"
                )
            return self._compile(batch, batch.rows, max_grad_norm)
        if batch.rows > compiled.capacity:
            # Doubling bounds the compilations where batches vary in size.
            return self._compile(batch, 1 << (batch.rows - 1).bit_length(), max_grad_norm)
        if not compiled.is_current(max_grad_norm):
            self._wasted = self._wasted + 1 if compiled.steps_run < 2 else 0
            if self._wasted == _WASTED_BEFORE_WARNING:
                warn(
                    "every step is being compiled anew, because something that the module or the loss reads "
                    "keeps changing; keep a number that changes often in a tensor, and call its fill_"
                )
            return self._compile(batch, compiled.capacity, max_grad_norm)
        compiled.make_room(batch)
        return compiled

    def _for_any_length(self, batch: Batch, max_grad_norm: float | None) -> tuple[CompiledStep, Batch] | None:
        """Batches that the user padded to many lengths share a few sizes. Masking keeps their results."""
        if batch.family in self._unmaskable:
            return None
        seen = self._shapes.setdefault(batch.family, set())
        seen.add(tuple(x.shape[1:2] for x in batch.arrays.values()))
        if len(seen) <= _EXACT_SHAPES and all((STEPS,) not in x for x in seen):
            return None
        sizes = zip(batch.arrays, zip(*seen, strict=True), strict=True)
        ragged = batch.with_steps([name for name, along in sizes if len(set(along)) > 1])
        try:
            return self._for_shape(ragged, max_grad_norm), ragged
        except NetsharpError:
            if not batch.is_ragged:
                self._unmaskable.add(batch.family)
            return None

    def _compile(
        self, batch: Batch, capacity: int, max_grad_norm: float | None, epochs: int = 0
    ) -> CompiledStep:
        settings = self._settings
        compiled = CompiledStep(self.subject, batch, capacity, epochs, max_grad_norm, settings, self._lock)
        # A rank's step for `fit` knows its share of those rows, so `for_batch` must not find it.
        key = None if epochs and settings.ranks.count > 1 else batch.key
        self._compiled.pop(key, None)
        self._last = None
        self._compiled = dict([*self._compiled.items(), (key, compiled)][-_KEPT_STEPS:])
        return compiled
