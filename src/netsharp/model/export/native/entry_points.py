"""The functions that the header declares. They prepare and check the inputs, and call the graph's code."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from math import inf

import numpy as np

from netsharp.backends.native.standalone import add_program
from netsharp.data.dataset import FEATURES
from netsharp.graph import Program
from netsharp.llvm.builder import BIT, BYTE, INT, POINTER, REAL, Function, Value, Variable, constant
from netsharp.llvm.library import Library
from netsharp.llvm.sizes import round_up
from netsharp.model.export.native.categories import add_lookup
from netsharp.model.export.native.interface import Fault, Field, Interface
from netsharp.model.export.native.resize import Resizing, add_resizing
from netsharp.model.export.native.text import add_scoring, scoring_bytes
from netsharp.model.indices import bad_index_count
from netsharp.model.predictor import DOUBTFUL, PREDICTION, Predictor
from netsharp.model.runners import reading_bytes
from netsharp.model.text.layer import layer_of


class EntryPoints:
    """Adds the functions to a library as it is made, and keeps the limits that the header must state.

    The scratch memory holds the network's values, then any count of bad indices, any alarm, and any
    features and scores of text.
    """

    def __init__(
        self, library: Library, interface: Interface, predictor: Predictor, has_little_ram: bool
    ) -> None:
        self._library, self._interface, self._schema = library, interface, interface.schema
        program, image, width = predictor.program, self._schema.image, self._schema.feature_count
        if (count := bad_index_count(program.roots)) is not None:
            program = Program({**program.outputs, DOUBTFUL: count})
        self._program = program.transformed(reading_bytes) if image else program
        self._network = add_program(library, self._program, predictor.arrays)
        self.resizing = resizing = add_resizing(library, image, has_little_ram) if image else None
        layer = layer_of(predictor)
        self._scoring = layer and add_scoring(library, layer)

        preparing = resizing.scratch_bytes if resizing else scoring_bytes(layer) if layer else 0
        used = max(self._network.scratch_bytes, preparing)
        self._count_start = round_up(used, self._network.alignment)
        self._alarm_start = self._count_start + self._network.alignment * interface.checks_indices
        self._features_start = self._alarm_start + self._network.alignment * len(self._schema.alarms)
        made = width if image else 0 if self._schema.is_plain else 4 * sum(x.size for x in interface.inputs)
        self.scratch_bytes = self._features_start + made + self._network.alignment - 1

        if resizing:
            self._add_for_photos(resizing)
        elif not self._schema.is_plain:
            self._add_for_rows()
        else:
            self._add_for_features("predict")
        if not interface.takes_features:
            self._add_for_features("predict_features")
        for name, number in (("scratch_bytes", self.scratch_bytes), ("signature", interface.signature)):
            f = Function()
            f.store(f.parameter(POINTER), constant(number, INT))
            library.export(f"{interface.prefix}_{name}", library.add(f), [], INT)

    def _add_for_features(self, name: str) -> None:
        pointers = [POINTER] * len(self._interface.inputs)
        with self._entry(name, pointers) as (f, inputs, outputs, scratch, status):
            f.invoke(self._answering(), *inputs, *outputs, scratch, status)

    def _add_for_rows(self) -> None:
        library, interface, lookup = self._library, self._interface, None
        if interface.has_categories:
            lookup = add_lookup(library, [field.column for field in interface.fields])
            library.export(f"{interface.prefix}_code", lookup, [INT, POINTER], REAL)
        with self._entry("predict", [POINTER]) as (f, (row,), outputs, scratch, status):
            features = f.element_at(scratch, BYTE, self._features_start)
            f.invoke(add_row_reader(library, interface.fields, lookup), row, features)
            scores = [self._scored(f, row, features, scratch)] if self._scoring else []
            f.invoke(self._answering(), features, *scores, *outputs, scratch, status)
        if self._scoring:
            with self._entry("score_text", [INT, POINTER, POINTER], False) as (f, given, _, scratch, status):
                f.invoke(self._scoring, *given, scratch)
                f.store(status, constant(0, INT))

    def _scored(self, f: Function, row: Value, features: Value, scratch: Value) -> Value:
        """Emit the scoring of a row's texts. Gives the place of the scores, which follow the features."""
        assert self._scoring
        offsets = field_offsets(self._interface.fields, self._library.target.pointer_bytes)
        scores = f.element_at(features, REAL, self._schema.feature_count)
        for at in self._schema.text_positions:
            f.store(f.element_at(features, REAL, at), constant(0, REAL))
            text = f.load(f.element_at(row, BYTE, offsets[at]), POINTER)
            f.invoke(self._scoring, constant(at, INT), text, scores, scratch)
        return scores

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
                f.invoke(self._answering(), features, *outputs, scratch, status)

    @contextmanager
    def _entry(
        self, name: str, elements: Sequence[str], predicts: bool = True
    ) -> Iterator[tuple[Function, list[Value], list[Value], Value, Value]]:
        """Add an exported function. Yields it, its inputs and outputs, its aligned scratch and its status."""
        f, size_type = Function(), f"i{8 * self._library.target.pointer_bytes}"
        parameters = [*elements, *[POINTER] * len(self._interface.outputs) * predicts, POINTER, size_type]
        *arrays, scratch, size, status = map(f.parameter, [*parameters, POINTER])
        f.store(status, constant(Fault.SMALL_SCRATCH, INT))
        with f.when(f.binary("icmp uge", size, self.scratch_bytes)):
            negated = f.multiply(f.convert("ptrtoint", scratch, INT), -1)
            aligned = f.element_at(scratch, BYTE, f.binary("and", negated, self._network.alignment - 1))
            yield f, arrays[: len(elements)], arrays[len(elements) :], aligned, status
            if self._schema.alarms:  # the caller knows where the scratch starts, but not how it is aligned
                f.store(scratch, f.load(f.element_at(aligned, BYTE, self._alarm_start), BYTE))
        export = self._library.export_both if predicts else self._library.export
        export(f"{self._interface.prefix}_{name}", self._library.add(f), parameters, INT)

    def _answering(self) -> str:
        """Add the function that runs the graph on its own inputs. It refuses what `Model.predict` refuses."""
        f, schema, interface = Function(), self._schema, self._interface
        inputs = {x.spec.name: f.parameter(POINTER) for x in interface.inputs}
        outputs = {y.spec.name: f.parameter(POINTER) for y in interface.outputs}
        scratch, status = f.parameter(POINTER), f.parameter(POINTER)
        if schema.task:
            numbers, *_ = outputs.values()
            outputs |= {schema.per_class: numbers, PREDICTION: status if schema.classes else numbers}
        outputs[DOUBTFUL] = f.element_at(scratch, BYTE, self._count_start)
        outputs |= {y.name: f.element_at(scratch, BYTE, self._alarm_start) for y in schema.alarms}
        f.store(status, constant(Fault.BAD_INPUT, INT))
        with f.when(self._are_usable(f, inputs)):
            f.store(status, constant(0, INT))
            arrays = [inputs[x] for x in self._program.inputs] + [outputs[y] for y in self._program.outputs]
            f.invoke(self._network.function, scratch, *arrays)
            answer = f.load(status, INT)
            if schema.task:
                is_finite = _none_infinite(f, numbers, schema.answer_size, 1, "one")
                is_sound = f.binary("and", is_finite, f.binary("icmp ult", answer, schema.answer_size))
                answer = f.select(is_sound, answer, Fault.OVERFLOW)
            if interface.checks_indices:
                are_inside = f.binary("fcmp oeq", f.load(outputs[DOUBTFUL], REAL), 0.0)
                answer = f.select(are_inside, answer, Fault.BAD_INPUT)
            f.store(status, answer)
        return self._library.add(f)

    def _are_usable(self, f: Function, inputs: Mapping[str, Value]) -> Value:
        """Whether no number is infinite, a gap that the model can't fill, or a percentage given as 12."""
        schema, lanes = self._schema, self._library.scheduled_for.lanes
        reals = [x for x in self._interface.inputs if x.spec.dtype == "float32"]
        relation = "une" if schema.takes_gaps else "one"
        checks = [_none_infinite(f, inputs[x.spec.name], x.size, lanes, relation) for x in reals]
        for position, column in schema.percentages.items():
            share = f.add(f.load(f.element_at(inputs[FEATURES], REAL, position), REAL), float(column.origin))
            checks.append(f.binary("fcmp ule", f.intrinsic("fabs", share), column.reach))
        return reduce(partial(f.binary, "and"), checks, constant(1, BIT))


def _none_infinite(f: Function, reals: Value, count: int, lanes: int, relation: str) -> Value:
    """Whether all of `count` reals are finite. NaN passes under the relation `une`, and fails under `one`."""
    lanes = min(lanes, 1 << max(count.bit_length() - 1, 0))
    passed = Variable(constant(-1, INT, lanes))
    with f.loop(count, [passed], start=constant(0, INT), step=lanes) as start:
        values = f.load(f.element_at(reals, REAL, f.minimum(start, count - lanes)), REAL, lanes)
        finite = f.binary(f"fcmp {relation}", f.intrinsic("fabs", values), inf)
        passed.value = f.binary("and", passed.value, f.convert("sext", finite, INT))
    flags = f.compare("lt", passed.value, 0)
    return f.pure(f.call(f"llvm.vector.reduce.and.{flags.suffix}", BIT, flags), BIT) if lanes > 1 else flags


def field_offsets(fields: Sequence[Field], pointer_bytes: int) -> list[int]:
    """The offset of each field in the row's struct, as C lays it out on every supported target."""
    offsets, end = [], 0
    for field in fields:
        size = {"float": 4, "double": 8, "text": pointer_bytes}[field.holds]
        offsets.append(round_up(end, size))
        end = offsets[-1] + size
    return offsets


def add_row_reader(library: Library, fields: Sequence[Field], lookup: str | None) -> str:
    """Add a function that turns the struct into features. It follows tables, so a wide row adds no code."""
    f = Function()
    row, features = f.parameter(POINTER), f.parameter(POINTER)
    offsets = field_offsets(fields, library.target.pointer_bytes)

    @contextmanager
    def each(positions: list[int]) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over fields. Yields a field's number among these, its position among all, and its address."""
        tables = [np.array(numbers, "<i4") for numbers in (positions, [offsets[at] for at in positions])]
        with f.loop(len(positions), start=constant(0, INT)) as number:
            position, offset = (
                f.load(f.element_at(library.constant(table.tobytes()), INT, number), INT) for table in tables
            )
            yield number, position, f.element_at(row, BYTE, offset)

    floats, doubles = (
        [at for at, field in enumerate(fields) if field.holds == kind] for kind in ("float", "double")
    )
    if floats:
        with each(floats) as (_, position, field):
            f.store(f.element_at(features, REAL, position), f.load(field, REAL))
    if doubles:
        pieces = np.array([_pieces(fields[at].column.origin) for at in doubles], "<f4")
        with each(doubles) as (number, position, field):
            origin = f.element_at(library.constant(pieces.tobytes()), REAL, f.multiply(number, 3))
            f.store(f.element_at(features, REAL, position), _difference(f, field, origin))
    if lookup:
        with each([at for at, x in enumerate(fields) if x.column.kind == "category"]) as (_, position, field):
            f.invoke(lookup, position, f.load(field, POINTER), f.element_at(features, REAL, position))
    return library.add(f)


def _pieces(number: float) -> list[float]:
    """Split a float64 into three float32 values: its first 21 bits, the next 16 and the last 16."""
    fraction, exponent = math.frexp(number)
    top, more = (math.ldexp(math.trunc(math.ldexp(fraction, bits)), exponent - bits) for bits in (21, 37))
    return [top, more - top, number - more]


def _difference(f: Function, double: Value, origin: Value) -> Value:
    """Subtract the origin from a float64, piece by piece in float32, since a microcontroller has no more."""
    low, high = (f.load(f.element_at(double, INT, word), INT) for word in (0, 1))
    fraction, sign = f.binary("and", high, 0xFFFFF), f.binary("and", high, -(2**31))
    exponent = f.subtract(f.binary("and", f.binary("lshr", high, 20), 0x7FF), 1023 - 127)
    power = f.convert("bitcast", f.binary("or", f.binary("shl", f.maximum(exponent, 0), 23), sign), REAL)
    bits = {20: f.add(fraction, 1 << 20), 36: f.binary("lshr", low, 16), 52: f.binary("and", low, 0xFFFF)}
    a, b, c = (
        f.subtract(
            f.multiply(f.multiply(f.convert("sitofp", piece, REAL), 2.0**-shift), power),
            f.load(f.element_at(origin, REAL, number), REAL),
        )
        for number, (shift, piece) in enumerate(bits.items())
    )
    rounded = f.add(a, b)
    total = f.add(rounded, f.add(f.subtract(b, f.subtract(rounded, a)), c))  # with what rounding lost
    has_fraction = f.binary("icmp ne", f.binary("or", fraction, low), 0)
    is_nan = f.binary("and", f.compare("eq", exponent, 0x7FF - 1023 + 127), has_fraction)
    return f.select(
        f.compare("lt", exponent, 255), total, f.select(is_nan, constant(math.nan, REAL), math.inf)
    )
