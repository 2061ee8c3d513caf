"""Types for the arguments of a Python function under `@C.Function`."""

from typing import Any, NoReturn

from netsharp.cntk.composing import Signature, TensorType
from netsharp.cntk.mistakes import refuse_sequences

__all__ = ["Sequence", "SequenceOver", "Signature", "SparseTensor", "Tensor", "tensor"]


class _Sequence:
    def __getitem__(self, item: Any) -> NoReturn:
        refuse_sequences("a sequence type")


Tensor = tensor = TensorType()
SparseTensor = TensorType(is_sparse=True)
Sequence = SequenceOver = _Sequence()
