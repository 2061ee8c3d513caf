"""The C header, which only declares and explains. All the work is in the machine code."""

from collections.abc import Iterator, Sequence

from netsharp.data.schema import UNSEEN
from netsharp.llvm.library import FAST_SUFFIX
from netsharp.model.export.native.entry_points import EntryPoints
from netsharp.model.export.native.interface import (
    MARK,
    Fault,
    Field,
    Interface,
    Parameter,
    c_names,
    c_remark,
    c_string,
)
from netsharp.model.export.native.platforms import Platform

_TYPES = {"float": "float ", "double": "double ", "text": "const char *"}
_ELEMENTS = {"float32": "float", "int32": "int32_t", "uint8": "uint8_t", "bool": "uint8_t"}
_MEANINGS = {"boolean": ": 0 or 1", "date": ": days since 1970-01-01", "time": ": seconds since midnight"}
_LAST_PARAMETERS = "void *scratch, size_t scratch_bytes"


def header_text(interface: Interface, entries: EntryPoints, platform: Platform, file_name: str) -> str:
    return "\n".join(_Header(interface, entries).lines(platform, file_name)) + "\n"


class _Header:
    def __init__(self, interface: Interface, entries: EntryPoints) -> None:
        self._interface, self._schema, self._entries = interface, interface.schema, entries
        self._name, self._macro = interface.prefix, interface.prefix.upper()
        self._members = c_names(field.name for field in interface.fields)

    def lines(self, platform: Platform, file_name: str) -> Iterator[str]:
        label = self._schema.label_name
        yield f"/* {MARK}\n *"
        job = (
            f"predicts {c_remark(label) if label else 'the label'}" if self._schema.task else "runs a network"
        )
        yield f" * {c_remark(file_name)} {job}."
        yield f" * It is for {platform.name}, and runs on {platform.runs_on}."
        yield " * It has no heap and no state: threads may call it at once, each with its own scratch.\n */"
        yield f"#ifndef NETSHARP_{self._macro}_H\n#define NETSHARP_{self._macro}_H\n"
        yield "#include <stddef.h>\n#include <stdint.h>\n"
        yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
        yield from self._constants()
        if self._interface.fields:
            yield from self._row()
        yield from self._functions()
        if self._interface.has_categories:
            yield from self._categories()
        if self._schema.text_positions:
            yield from self._texts()
        yield from self._choice_of_code()
        yield "#ifdef __cplusplus\n}\n#endif\n#endif"

    def _constants(self) -> Iterator[str]:
        schema, macro = self._schema, self._macro
        yield f"#define {macro}_SCRATCH_BYTES {self._entries.scratch_bytes} /* at any address */"
        for x in (*self._interface.inputs, *self._interface.outputs):
            yield f"#define {macro}_{x.macro} {x.size} /* {c_remark(x.spec.name)}{x.remark} */"
        if (image := schema.image) and (resizing := self._entries.resizing):
            sizes = {"WIDTH": image.width, "HEIGHT": image.height, "CHANNELS": image.channels}
            for name, size in (
                sizes | {"MAX_WIDTH": resizing.widest, "MAX_HEIGHT": resizing.tallest}
            ).items():
                yield f"#define {macro}_{name} {size}"
        yield f"#define {macro}_SIGNATURE {self._interface.signature}\n"
        reasons = {
            Fault.BAD_INPUT: self._interface.bad_input,
            Fault.OVERFLOW: "the answer isn't finite: an input is far outside the training data's range",
            Fault.SMALL_SCRATCH: "the scratch is smaller than the linked code needs",
        }
        for fault, reason in reasons.items():
            yield f"#define {macro}_{fault.name} ({fault.value}) /* {reason} */"
        yield ""
        if schema.classes:
            yield f"/* In UTF-8, in the order of the {schema.per_class}. */"
            yield from _strings(f"{self._name}_classes[{macro}_CLASSES]", list(map(str, schema.classes)))

    def _row(self) -> Iterator[str]:
        kinds = {field.column.kind for field in self._interface.fields}
        has_text = bool(kinds & {"category", "text"})
        notes = ["One row, as in the training data."]
        if self._schema.takes_gaps:
            notes[0] += " A gap is NAN" + ", or NULL for text" * has_text + "; it is not 0."
        if "date" in kinds:
            notes.append("A date is Unix time / 86400.0, in UTC if the training data had time zones.")
        if has_text:
            notes.append("Text is UTF-8. Its spacing and letter case are read as `netsharp predict` does.")
        yield "/* " + "\n * ".join(notes) + " */"
        yield f"typedef struct {self._name}_row {{"
        for member, field in zip(self._members, self._interface.fields, strict=True):
            remark = c_remark(field.name + field.unit_remark) + _MEANINGS.get(field.column.kind, "")
            yield f"    {_TYPES[field.holds]}{member}; /* {remark} */"
        yield f"}} {self._name}_row;\n"

    def _parameters(self) -> dict[str, str]:
        """The parameters of each function that predicts, by its name."""
        features = ", ".join(f"const {self._declared(x)}" for x in self._interface.inputs)
        answer = ", ".join(map(self._declared, self._interface.outputs))
        raw = f"const {self._name}_row *row"
        if self._schema.image:
            raw = "const uint8_t *rgb, int32_t width, int32_t height, int32_t stride"
        inputs = (
            {"predict": features}
            if self._interface.takes_features
            else {"predict": raw, "predict_features": features}
        )
        return {
            f"{self._name}_{name}": f"{x},\n    {answer}, {_LAST_PARAMETERS}" for name, x in inputs.items()
        }

    def _declared(self, array: Parameter) -> str:
        return f"{_ELEMENTS[array.spec.dtype]} {array.name}[{self._macro}_{array.macro}]"

    def _functions(self) -> Iterator[str]:
        image, result = self._schema.image, "the class's position" if self._schema.classes else "0"
        remarks = [f"Returns {result}, or one of the negative numbers above."]
        if decision := self._schema.decision:
            remarks[0] += f"\n * It answers with {c_remark(decision)[1:-1]}."
        if self._schema.interval:
            remarks[0] += (
                f"\n * {100 * self._schema.interval:g}% of the true values lie from `lower` to `upper`."
            )
        if image:
            remarks[0] += (
                "\n * The photo is upright, with a red, a green and a blue byte for each pixel."
                "\n * Its rows start `stride` bytes apart. It is stretched to the model's size."
            )
            if image.levels:
                pairs = ", ".join(f"{value:.9g} to {byte:.1f}" for value, byte in image.levels)
                remarks[0] += f"\n * Bring a deeper picture to bytes first, by interpolating: {pairs}."
            order = "[HEIGHT][WIDTH][CHANNELS]" if image.channels_last else "[CHANNELS][HEIGHT][WIDTH]"
            remarks.append(f"The same, for pixels of the model's own size, as {order}.")
        elif self._interface.fields:
            shifts = map(_shift, self._members, self._interface.fields)
            remarks.append("The same, for a float for each field, in order." + "".join(shifts))
        elif self._schema.takes_tensors:
            remarks[0] += "\n * Each array holds one row, with its last axis varying fastest."
            remarks[0] += " A gap is NAN." * self._schema.takes_gaps
        elif self._schema.takes_gaps:
            remarks[0] += " A gap is NAN."
        for remark, (function, parameters) in zip(remarks, self._parameters().items(), strict=True):
            yield f"/* {remark} */\nint32_t {function}({parameters});\n"
        if self._schema.alarms:
            yield "/* After a prediction that succeeded: whether the photo is unlike those of training. */"
            yield f"#define {self._macro}_WAS_UNFAMILIAR(scratch) (*(const uint8_t *)(scratch) != 0)\n"
        yield "/* The linked code's own SCRATCH_BYTES, and its SIGNATURE of the columns and classes. */"
        yield f"int32_t {self._name}_scratch_bytes(void);\nint32_t {self._name}_signature(void);\n"

    def _categories(self) -> Iterator[str]:
        yield f"/* A category's position in its table below, {UNSEEN} if it isn't there, or NAN for a gap. */"
        yield f"float {self._name}_code(int32_t column, const char *text);\n"
        for position, (member, field) in enumerate(zip(self._members, self._interface.fields, strict=True)):
            if field.column.kind == "category":
                yield f"#define {self._macro}_COLUMN_{member.upper()} {position}"
                if names := field.column.categories:
                    yield from _strings(f"{self._name}_{member.rstrip('_')}_categories[{len(names)}]", names)

    def _texts(self) -> Iterator[str]:
        scores = self._declared(self._interface.inputs[1])
        yield "/* Fills a column's part of the scores that predict_features takes. Returns 0 or a fault. */"
        yield f"int32_t {self._name}_score_text(int32_t column, const char *text,"
        yield f"    {scores}, {_LAST_PARAMETERS});\n"
        for at in self._schema.text_positions:
            yield f"#define {self._macro}_COLUMN_{self._members[at].upper()} {at}"
        yield ""

    def _choice_of_code(self) -> Iterator[str]:
        """Macros that choose the AVX2 code.

        The code has no state to keep the processor's features in, and asking is slow in a virtual machine.
        """
        yield "/* On x86-64, calls go to a faster copy of the code if the processor can run it. */"
        yield "#if defined(_MSC_VER) && defined(_M_X64)"
        yield "__declspec(dllimport) int __stdcall IsProcessorFeaturePresent(unsigned long);"
        yield f"#define {self._macro}_HAS_AVX2 IsProcessorFeaturePresent(40)"
        yield "#elif defined(__x86_64__) && defined(__GNUC__)"
        has_both = '__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")'
        yield f"#define {self._macro}_HAS_AVX2 ({has_both})"
        yield f"#endif\n#ifdef {self._macro}_HAS_AVX2"
        for function, parameters in self._parameters().items():
            yield f"int32_t {function}{FAST_SUFFIX}({parameters});"
            yield f"#define {function}(...) \\"
            yield f"    ({self._macro}_HAS_AVX2 ? {function}{FAST_SUFFIX} : {function})(__VA_ARGS__)"
        yield "#endif\n"


def _shift(member: str, field: Field) -> str:
    if field.holds == "text":
        return f"\n *   {member}: {'its code' if field.column.kind == 'category' else '0'}"
    return f"\n *   {member}: less {field.column.origin!r}" if field.column.origin else ""


def _strings(declarator: str, texts: Sequence[str]) -> Iterator[str]:
    yield f"static const char *const {declarator} = {{"
    for text in texts:
        yield f"    {c_string(text)}," + ("" if text.isascii() else f" /* {c_remark(text)} */")
    yield "};\n"
