"""The functions that the header declares, round the model's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from math import inf

from netsharp.backends.native.standalone import add_program
from netsharp.llvm.builder import BIT, BYTE, INT, POINTER, REAL, Function, Value, Variable, constant
from netsharp.llvm.library import Library
from netsharp.llvm.target import round_up
from netsharp.model.export.native.interface import Fault, Interface
from netsharp.model.export.native.lookup import add_lookup
from netsharp.model.export.native.resizing import Resizing, add_resizing
from netsharp.model.export.native.rows import add_row_reader
from netsharp.model.predictor import PREDICTION, Predictor
from netsharp.model.running import reading_bytes


@dataclass(frozen=True)
class Limits:
    scratch_bytes: int
    largest_photo: tuple[int, int] | None
    """Its width and height."""


def add_entries(library: Library, interface: Interface, predictor: Predictor, has_little_ram: bool) -> Limits:
    return _Entries(library, interface, predictor).add(has_little_ram)


class _Entries:
    """The scratch memory holds the network's own, and then the features if they have to be made."""

    def __init__(self, library: Library, interface: Interface, predictor: Predictor) -> None:
        self._library, self._interface, self._schema = library, interface, interface.schema
        program = predictor.program
        self._program = program.transformed(reading_bytes) if self._schema.image else program
        self._network = add_program(library, self._program, predictor.arrays)
        self._features_start, self._scratch_bytes = self._network.scratch_bytes, 0

    def add(self, has_little_ram: bool) -> Limits:
        interface, image, count = self._interface, self._schema.image, self._schema.feature_count
        resizing = add_resizing(self._library, image, has_little_ram) if image else None
        if resizing:
            self._features_start = max(self._features_start, resizing.scratch_bytes)
        self._features_start = round_up(self._features_start, self._network.alignment)
        made = count if image else 0 if self._schema.is_plain else 4 * count
        self._scratch_bytes = self._features_start + made + self._network.alignment - 1

        if resizing:
            self._add_for_photos(resizing)
        elif not self._schema.is_plain:
            self._add_for_rows()
        else:
            self._add_for_features("predict")
        if not interface.takes_features:
            self._add_for_features("predict_features")
        for name, number in (("scratch_bytes", self._scratch_bytes), ("signature", interface.signature)):
            f = Function()
            f.store(f.parameter(POINTER), constant(number, INT))
            self._library.export(f"{interface.prefix}_{name}", self._library.add(f), [], INT)
        return Limits(self._scratch_bytes, (resizing.widest, resizing.tallest) if resizing else None)

    def _add_for_features(self, name: str) -> None:
        with self._entry(name, [POINTER]) as (f, (features,), outputs, scratch, status):
            f.invoke(self._answering(), features, outputs, scratch, status)

    def _add_for_rows(self) -> None:
        library, interface, lookup = self._library, self._interface, None
        if interface.has_categories:
            lookup = add_lookup(library, [field.column for field in interface.fields])
            library.export(f"{interface.prefix}_code", lookup, [INT, POINTER], REAL)
        with self._entry("predict", [POINTER]) as (f, (row,), outputs, scratch, status):
            features = f.element_at(scratch, BYTE, self._features_start)
            f.invoke(add_row_reader(library, interface.fields, lookup), row, features)
            f.invoke(self._answering(), features, outputs, scratch, status)

    def _add_for_photos(self, resizing: Resizing) -> None:
        with self._entry("predict", [POINTER, INT, INT, INT]) as (f, photo, outputs, scratch, status):
            _, width, height, stride = photo
            checks = [
                f.binary("icmp ult", f.subtract(width, 1), resizing.widest),
                f.binary("icmp ult", f.subtract(height, 1), resizing.tallest),
                f.compare("ge", f.maximum(stride, f.multiply(stride, -1)), f.multiply(width, 3)),
            ]
            f.store(status, constant(Fault.BAD_INPUT, INT))
            with f.when(reduce(partial(f.binary, "and"), checks)):
                features = f.element_at(scratch, BYTE, self._features_start)
                f.invoke(resizing.function, *photo, features, scratch)
                f.invoke(self._answering(), features, outputs, scratch, status)

    @contextmanager
    def _entry(
        self, name: str, elements: Sequence[str]
    ) -> Iterator[tuple[Function, list[Value], Value, Value, Value]]:
        """The function, its inputs, and the addresses of its outputs, its aligned scratch and its status."""
        f, size_type = Function(), f"i{8 * self._library.target.pointer_bytes}"
        parameters = [*elements, POINTER, POINTER, size_type]
        *inputs, outputs, scratch, size, status = map(f.parameter, [*parameters, POINTER])
        f.store(status, constant(Fault.SMALL_SCRATCH, INT))
        with f.when(f.binary("icmp uge", size, self._scratch_bytes)):
            negated = f.multiply(f.convert("ptrtoint", scratch, INT), -1)
            aligned = f.element_at(scratch, BYTE, f.binary("and", negated, self._network.alignment - 1))
            yield f, inputs, outputs, aligned, status
        self._library.export_both(f"{self._interface.prefix}_{name}", self._library.add(f), parameters, INT)

    def _answering(self) -> str:
        """It refuses what `Model.predict` refuses."""
        f, schema, lanes = Function(), self._schema, self._library.scheduled_for.lanes
        features, outputs, scratch, status = (f.parameter(POINTER) for _ in range(4))
        f.store(status, constant(Fault.BAD_INPUT, INT))
        relation = "une" if self._interface.takes_gaps else "one"
        is_usable = _none_infinite(f, features, 0 if schema.image else schema.feature_count, lanes, relation)
        for position, column in schema.percentages.items():
            share = f.add(f.load(f.element_at(features, REAL, position), REAL), float(column.origin))
            is_usable = f.binary(
                "and", is_usable, f.binary("fcmp ule", f.intrinsic("fabs", share), column.reach)
            )
        with f.when(is_usable):
            f.store(status, constant(0, INT))
            places = [
                status if name == PREDICTION and schema.classes else outputs for name in self._program.outputs
            ]
            f.invoke(self._network.function, scratch, *[features] * len(self._program.inputs), *places)
            answer = f.load(status, INT)
            is_sound = f.binary(
                "and",
                _none_infinite(f, outputs, self._interface.outputs, 1, "one"),
                f.binary("icmp ult", answer, self._interface.outputs),
            )
            f.store(status, f.select(is_sound, answer, Fault.OVERFLOW))
        return self._library.add(f)


def _none_infinite(f: Function, reals: Value, count: int, lanes: int, relation: str) -> Value:
    """NaN passes under the relation `une`, and fails under `one`."""
    lanes = min(lanes, 1 << max(count.bit_length() - 1, 0))
    passed = Variable(constant(-1, INT, lanes))
    with f.loop(count, [passed], start=constant(0, INT), step=lanes) as start:
        values = f.load(f.element_at(reals, REAL, f.minimum(start, count - lanes)), REAL, lanes)
        finite = f.binary(f"fcmp {relation}", f.intrinsic("fabs", values), inf)
        passed.value = f.binary("and", passed.value, f.convert("sext", finite, INT))
    flags = f.compare("lt", passed.value, 0)
    return f.pure(f.call(f"llvm.vector.reduce.and.{flags.suffix}", BIT, flags), BIT) if lanes > 1 else flags
