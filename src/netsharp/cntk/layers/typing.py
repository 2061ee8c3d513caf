"""Types for the arguments of a Python function under `@C.Function`."""

from dataclasses import dataclass, replace
from typing import Any

from netsharp.cntk.axis import Axis
from netsharp.cntk.variables import Signature, TensorType

__all__ = ["Sequence", "SequenceOver", "Signature", "SparseTensor", "Tensor", "tensor"]


@dataclass(frozen=True)
class _Sequence:
    """Written `Sequence[Tensor[3]]`, or for another axis `SequenceOver[axis][Tensor[3]]`."""

    axis: Axis

    def __getitem__(self, item: Any) -> Any:
        if isinstance(item, Axis):
            return _Sequence(item)
        return replace(Tensor if item is float else item, sequence_axis=self.axis)


Tensor = tensor = TensorType()
SparseTensor = TensorType(is_sparse=True)
Sequence = SequenceOver = _Sequence(Axis.default_dynamic_axis())
