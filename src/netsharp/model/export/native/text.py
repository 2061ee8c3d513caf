"""Machine code that turns a column's text into its scores, with the routine that the model itself runs."""

from netsharp.graph import Array
from netsharp.llvm.builder import BYTE, INT, POINTER, REAL, Value
from netsharp.llvm.library import Library
from netsharp.llvm.routines import Code, Memory, Term
from netsharp.model.text.layer import TextLayer
from netsharp.model.text.ngrams import Vocabulary, Weights, add_scores, work_size


def scoring_bytes(layer: TextLayer) -> int:
    return 4 * max(work_size(len(column.keys)) for column in layer.columns)


def add_scoring(library: Library, layer: TextLayer) -> str:
    """Add a function of a column's position, text or a null pointer, all the scores, and scratch memory."""
    code = Code(library.scheduled_for)
    position = Term(code.f, code.f.parameter(INT))
    text, scores, work = map(code.parameter, (BYTE, REAL, INT))
    is_given = Term(code.f, code.f.binary("icmp ne", text.pointer, Value("null", POINTER)))

    def stored(part: Array | int) -> Memory | Term:
        if isinstance(part, int):
            return code.constant(part)
        return Memory(code.f, library.constant(part.tobytes()), REAL if part.dtype.kind == "f" else INT)

    for number, (column, own) in enumerate(zip(layer.columns, layer.positions, strict=True)):
        with code.when(position.equals(own)):
            with code.loop(layer.width) as at:
                scores[at + number * layer.width] = 0
            vocabulary, weights = (map(stored, table) for table in column.tables)
            with code.when(is_given):
                tables = Vocabulary(*vocabulary), Weights(*weights)
                add_scores(code, text, *tables, layer.width, work, scores + number * layer.width)
    return library.add(code.f)
