"""Types for the arguments of a Python function under `@C.Function`."""

from typing import Any, NoReturn

from netsharp.cntk.errors import refuse_sequences
from netsharp.cntk.variables import Signature, TensorType

__all__ = ["Sequence", "SequenceOver", "Signature", "SparseTensor", "Tensor", "tensor"]


class _Sequence:
    def __getitem__(self, item: Any) -> NoReturn:
        refuse_sequences("a sequence type")


Tensor = tensor = TensorType()
SparseTensor = TensorType(is_sparse=True)
Sequence = SequenceOver = _Sequence()
