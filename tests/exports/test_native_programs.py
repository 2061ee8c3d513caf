"""Exports linked into real programs, on each processor that can be run or emulated here."""

import datetime as dt
import json
import re
import struct
import subprocess
import sys
from importlib import resources

import numpy as np
import pytest
from exports import native_cases
from exports.native_cases import days
from photos.test_going_further import patches, stripes, trained

from netsharp.model.export.native.interface import Interface, c_string

WARNINGS = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
SYMBOLS, LIBRARY, OWN_NAME, UUID, SIGNATURE = 0x2, 0xC, 0xD, 0x1B, 0x1D
"""Kinds of load command in a .dylib."""
HOSTED = """
#include <stdio.h>
static void emit(const void *data, size_t size) { fwrite(data, 1, size, stdout); }
static void run(void);
int main(void) { run(); return 0; }
"""
# With no library at all, not even the compiler's, any symbol that the object lacks fails the link.
BARE = """
#include <stddef.h>
static void ask(long number, long a, long b, long c) {
    register long r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c, r7 __asm__("r7") = number;
    __asm__ volatile("svc 0" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r7) : "memory");
}
static void emit(const void *data, size_t size) { ask(4, 1, (long)data, (long)size); }
static void run(void);
void _start(void) { run(); ask(1, 0, 0, 0); }
"""
# A program for Windows with no C runtime either. Visual C++'s would define _fltused.
BARE_WINDOWS = """
#include <stddef.h>
__declspec(dllimport) void *GetStdHandle(int);
__declspec(dllimport) int WriteFile(void *, const void *, unsigned, unsigned *, void *);
__declspec(dllimport) void ExitProcess(unsigned);
int _fltused;
static unsigned written;
static void emit(const void *data, size_t size) { WriteFile(GetStdHandle(-11), data, size, &written, 0); }
static void run(void);
void start(void) { run(); ExitProcess(0); }
"""
# A whole firmware, which talks through semihosting. Last it reports how deep the stack went below `run`.
FIRMWARE = """
#include <stddef.h>
static long output;
static inline __attribute__((always_inline)) long ask(long number, const void *arguments) {
    register long r0 __asm__("r0") = number, r1 __asm__("r1") = (long)arguments;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}
static char *run_stack;
static inline __attribute__((always_inline)) void emit(const void *data, size_t size) {
    ask(5, (long[]){output, (long)data, (long)size});
    if (!run_stack) __asm__ volatile("mov %0, sp" : "=r"(run_stack));
}
static __attribute__((noinline)) void run(void);
void _start(void) {
    volatile long *lowest = (long *)0x20300000, *word;
    *(volatile long *)0xE000ED88 |= 15 << 20; /* the FPU */
    output = ask(1, (long[]){(long)":tt", 4, 3});
    for (word = lowest; word < (long *)0x2030FF00; word++) *word = 0x5AFE5AFE;
    run();
    for (word = lowest; *word == 0x5AFE5AFE;) word++;
    emit((long[]){run_stack - (char *)word}, 4);
    ask(0x18, (void *)0x20026);
}
__attribute__((section(".vectors"), used)) static const void *const vectors[] = {(void *)0x20310000, _start};
"""
FLASH_AND_RAM = "SECTIONS { .text 0 : { *(.vectors) *(.text* .rodata*) } .bss 0x20000000 : { *(.bss*) } }"
NO_LIBRARY = [
    "-O1",
    "-ffreestanding",
    "-nostdlib",
    "-static",
    "-fno-pie",
    "-Wl,-z,noexecstack,--build-id=none",
]
# The scratch starts at an odd address, is full of NaN, and has bytes on both sides that must stay.
CHECK = """
#define CHECK(NAME, name, OUTPUTS, ...) { \\
    static volatile unsigned char room[NAME##_SCRATCH_BYTES + 65]; static float outputs[OUTPUTS]; \\
    for (size_t i = 0; i < sizeof room; i++) room[i] = 255; \\
    int32_t status = name##_predict(__VA_ARGS__, outputs, (void *)(room + 1), NAME##_SCRATCH_BYTES); \\
    for (size_t i = 0; i < 65; i++) if (room[i ? NAME##_SCRATCH_BYTES + i : 0] != 255) status = -99; \\
    emit(&status, 4); emit(outputs, sizeof outputs); }
"""


linux_tools = pytest.mark.linux("its compilers, emulators and other tools")


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def padded_bytes(photo):
    """With five spare bytes after each row."""
    return np.pad(photo.reshape(len(photo), -1), ((0, 0), (0, 5))).ravel().tolist()


def plain_cell(cell):
    if isinstance(cell, dt.time):
        return 3600.0 * cell.hour + 60 * cell.minute + cell.second
    return days(cell) if isinstance(cell, dt.datetime) else float(cell) if isinstance(cell, bool) else cell


def c_call(case, row):
    name, interface = case.name, Interface(case.name, case.model.schema)
    check = f"CHECK({name.upper()}, {name}, {interface.schema.answer_size}"
    if case.model.schema.image:
        height, width, _ = row.shape
        data = ",".join(map(str, padded_bytes(row)))
        return f"{{ static const uint8_t x[] = {{{data}}}; {check}, x, {width}, {height}, {3 * width + 5}) }}"
    holds = [field.holds for field in interface.fields] or ["float"] * len(row)
    cells = [
        {"text": "NULL"}.get(kind, '__builtin_nanf("")')
        if cell is None
        else c_string(cell)
        if kind == "text"
        else repr(cell)
        for kind, cell in zip(holds, map(plain_cell, row), strict=True)
    ]
    declared, passed = (f"{name}_row x", "&x") if interface.fields else ("float x[]", "x")
    return f"{{ static const {declared} = {{{', '.join(cells)}}}; {check}, {passed}) }}"


def export_with_main(folder, cases, suffix, target, start=HOSTED):
    """All the cases link into one program."""
    for case in cases:
        case.model.export(folder / f"{case.name}{suffix}", target)
    includes = "".join(f'#include "{case.name}.h"\n' for case in cases)
    calls = "\n".join(c_call(case, row) for case in cases for row in case.rows)
    (folder / "main.c").write_text(f"{start}{includes}{CHECK}static void run(void) {{\n{calls}\n}}\n")
    return ["main.c", *(f"{case.name}{suffix}" for case in cases), "-o", "main"]


def assert_output(cases, output):
    for case in cases:
        outputs = case.model.schema.answer_size
        answers = np.frombuffer(output, [("status", "<i4"), ("outputs", "<f4", outputs)], len(case.rows))
        case.assert_answers(answers["status"], answers["outputs"])
        output = output[answers.nbytes :]
    assert not output


@linux_tools
@pytest.mark.slow
def test_x86_with_and_without_avx2_in_c_and_cpp(tmp_path, need):
    need("gcc", "g++", "qemu-x86_64")
    cases = native_cases.all_cases()
    files = export_with_main(tmp_path, cases, ".o", "linux-x64")
    run(tmp_path, "gcc", "-std=c99", *WARNINGS, *files)
    assert_output(cases, run(tmp_path, "./main"))
    assert_output(cases, run(tmp_path, "qemu-x86_64", "-cpu", "core2duo", "./main"))
    run(tmp_path, "g++", "-std=gnu++20", "-Wno-narrowing", *WARNINGS, *files)
    assert_output(cases, run(tmp_path, "./main"))


@linux_tools
def test_a_header_keeps_odd_classes_and_avoids_qt_s_macros(tmp_path, need):
    need("gcc")
    classes = (*native_cases.ODD_NAMES, "???=", "é1")
    native_cases.perceptron((1, len(classes)), classes, feature_names=("slots",)).export(tmp_path / "odd.o")
    body = "for (int n = 0; n < ODD_CLASSES; n++) emit(odd_classes[n], strlen(odd_classes[n]) + 1);"
    start = '#define slots\n#include <string.h>\n#include "odd.h"\n'
    (tmp_path / "main.c").write_text(f"{start}{HOSTED}static void run(void) {{ {body} }}\n")
    run(tmp_path, "gcc", "-std=c99", *WARNINGS, "main.c", "-o", "main")
    assert run(tmp_path, "./main").decode().split("\0") == [*classes, ""]


@linux_tools
def test_the_scratch_tells_of_an_unfamiliar_photo(tmp_path, need):
    need("gcc")
    photos = [patches(["red"], 1)[0][0], stripes(1)[0]]
    trained().export(tmp_path / "m.o")
    listed = ",".join("{" + ",".join(map(str, x.ravel())) + "}" for x in photos)
    body = f"""static const uint8_t x[][192] = {{{listed}}}; static char room[M_SCRATCH_BYTES + 1];
    float y[2];
    for (int n = 0; n < 2; n++) {{
        m_predict(x[n], 8, 8, 24, y, room + 1, M_SCRATCH_BYTES);
        emit(M_WAS_UNFAMILIAR(room + 1) ? "y" : "n", 1);
    }}"""
    (tmp_path / "main.c").write_text(f'#include "m.h"\n{HOSTED}static void run(void) {{ {body} }}\n')
    run(tmp_path, "gcc", "-std=c99", *WARNINGS, "main.c", "m.o", "-o", "main")
    assert run(tmp_path, "./main") == b"ny"


@linux_tools
@pytest.mark.slow
def test_libraries_for_this_processor(tmp_path, need):
    need("gcc")
    cases = [native_cases.table(), native_cases.cnn(), *map(native_cases.script, range(4))]
    run(tmp_path, "gcc", *export_with_main(tmp_path, cases, ".so", "host"), "-Wl,-rpath,$ORIGIN")
    assert_output(cases, run(tmp_path.parent, tmp_path / "main"))


@pytest.mark.parametrize(
    ("target", "system", "emulator"),
    [
        ("pi64", "aarch64-linux-gnu", "qemu-aarch64 -cpu cortex-a53"),
        ("pi32-neon", "arm-linux-gnueabihf", "qemu-arm -cpu cortex-a7"),
    ],
)
@linux_tools
@pytest.mark.slow
def test_raspberry_pi(tmp_path, need, target, system, emulator):
    need(f"{system}-gcc", emulator.split()[0])
    cases = native_cases.all_cases()
    run(tmp_path, f"{system}-gcc", *export_with_main(tmp_path, cases, ".so", target), "-Wl,-rpath,$ORIGIN")
    assert_output(cases, run(tmp_path, *emulator.split(), "-L", f"/usr/{system}", "./main"))


@linux_tools
@pytest.mark.slow
def test_the_first_raspberry_pi_with_no_library(tmp_path, need):
    need("arm-linux-gnueabihf-gcc", "qemu-arm")
    cases = native_cases.all_cases()
    files = export_with_main(tmp_path, cases, ".o", "pi32", BARE)
    run(tmp_path, "arm-linux-gnueabihf-gcc", "-mcpu=arm1176jzf-s", "-marm", "-mfpu=vfp", *NO_LIBRARY, *files)
    assert_output(cases, run(tmp_path, "qemu-arm", "-cpu", "arm1176", "./main"))


@linux_tools
@pytest.mark.slow
def test_a_cortex_m4_board_needs_no_more_than_it_was_told(tmp_path, need):
    need("arm-linux-gnueabihf-gcc", "arm-linux-gnueabihf-size", "qemu-system-arm")
    cases, stacks = native_cases.all_cases(), []
    for case in cases:
        report = case.model.export(tmp_path / "alone.o", "cortex-m4")[-1].replace(",", "")
        flash, _, stack = map(int, re.findall(r"\d+", report))
        sizes = run(tmp_path, "arm-linux-gnueabihf-size", "alone.o").split()[6:9]
        assert list(map(int, sizes)) == [flash, 0, 0]  # no data that changes
        spare = 1.6 if case.model.schema.text_positions else 1.1  # for the hash table's empty slots
        assert flash < spare * sum(array.nbytes for array in case.model.predictor.arrays.values()) + 8000
        stacks.append(stack)
    (tmp_path / "board.ld").write_text(FLASH_AND_RAM)
    files = export_with_main(tmp_path, cases, ".o", "cortex-m4", FIRMWARE)
    processor = ["-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-Tboard.ld"]
    run(tmp_path, "arm-linux-gnueabihf-gcc", *processor, *NO_LIBRARY, *files)
    board = ["-M", "mps2-an386", "-nodefaults", "-display", "none", "-semihosting", "-kernel", "main"]
    output = run(tmp_path, "qemu-system-arm", *board)
    assert_output(cases, output[:-4])
    assert max(stacks) - 128 <= int.from_bytes(output[-4:], "little") <= max(stacks) < 1024


NODE = """
const fs = require("fs");
for (const { name, outputs, holds, rows } of JSON.parse(fs.readFileSync("cases.json"))) {
  const model = new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(name + ".wasm"))).exports;
  let end = model.memory.grow(64) * 65536;
  const put = (array, alignment = array.BYTES_PER_ELEMENT) => {
    const at = Math.ceil(end / alignment) * alignment;
    new Uint8Array(model.memory.buffer).set(new Uint8Array(array.buffer), at);
    end = at + array.byteLength;
    return at;
  };
  const text = (cell) => (cell === null ? 0 : put(new TextEncoder().encode(cell + "\\0")));
  const size = model[name + "_scratch_bytes"](), scratch = put(new Uint8Array(size).fill(255));
  for (const row of rows) {
    let inputs = row.bytes && [put(Uint8Array.from(row.bytes)), ...row.sizes];
    if (!inputs) {
      const cells = row.map((cell, n) => holds[n] == "text" ? Uint32Array.of(text(cell))
        : (holds[n] == "float" ? Float32Array : Float64Array).of(cell ?? NaN));
      inputs = cells.map((cell, n) => put(cell, n ? undefined : 8)).slice(0, 1);
    }
    const answer = put(new Float32Array(outputs));
    const status = model[name + "_predict"](...inputs, answer, scratch, size);
    fs.writeSync(1, Int32Array.of(status));
    fs.writeSync(1, new Float32Array(model.memory.buffer, answer, outputs));
  }
}
"""


@linux_tools
def test_webassembly_in_node(tmp_path, need):
    need("node")
    cases, described = native_cases.all_cases(), []
    for case in cases:
        case.model.export(tmp_path / f"{case.name}.wasm")
        interface = Interface(case.name, case.model.schema)
        holds = [field.holds for field in interface.fields] or ["float"] * case.model.schema.feature_count
        rows = [
            {"bytes": padded_bytes(row), "sizes": [row.shape[1], len(row), 3 * row.shape[1] + 5]}
            if case.model.schema.image
            else list(map(plain_cell, row))
            for row in case.rows
        ]
        described.append(
            {"name": case.name, "outputs": interface.schema.answer_size, "holds": holds, "rows": rows}
        )
    (tmp_path / "cases.json").write_text(json.dumps(described))
    assert_output(cases, run(tmp_path, "node", "-e", NODE))


@pytest.mark.windows("runs a Windows program")
@pytest.mark.parametrize("suffix", [".dll", ".o"])
def test_a_windows_program_with_no_runtime(tmp_path, suffix):
    def zig(command, *more):
        run(tmp_path, sys.executable, "-m", "ziglang", *command.split(), *more)

    def imports(library, *names):
        (tmp_path / "names.def").write_text("\n".join([f"LIBRARY {library}.dll", "EXPORTS", *names]))
        zig(f"dlltool -m i386:x86-64 -d names.def -l {library}.lib")
        return f"{library}.lib"

    cases = [native_cases.table(), native_cases.cnn()] if suffix == ".dll" else native_cases.all_cases()
    files = export_with_main(tmp_path, cases, suffix, "win-x64", BARE_WINDOWS)[1:-2]
    if suffix == ".dll":
        files = [imports(x.name, f"{x.name}_predict", f"{x.name}_predict_avx2") for x in cases]
    system = imports("kernel32", "GetStdHandle", "WriteFile", "ExitProcess", "IsProcessorFeaturePresent")
    headers = resources.files("ziglang") / "lib" / "include"
    zig("clang -target x86_64-pc-windows-msvc -ffreestanding -c main.c -o main.obj -isystem", headers)
    zig(f"lld-link /entry:start /subsystem:console /nodefaultlib main.obj {system} {' '.join(files)}")
    assert_output(cases, run(tmp_path, tmp_path / "main.exe"))


@linux_tools
def test_a_dll_exports_its_functions_and_imports_nothing(tmp_path, need):
    need("objdump")
    native_cases.table().model.export(tmp_path / "churn.dll")
    described = run(tmp_path, "objdump", "-p", "churn.dll").decode()
    assert re.search(r"Name\s+\w+ churn\.dll", described)
    assert "pei-x86-64" in described and "DLL Name" not in described
    for name in ("predict", "predict_avx2", "predict_features", "code", "scratch_bytes"):
        assert f" churn_{name}\n" in described


def load_commands(dylib):
    """The first of each kind."""
    commands, at = {}, 32
    for _ in range(struct.unpack_from("<I", dylib, 16)[0]):
        kind, size = struct.unpack_from("<2I", dylib, at)
        commands.setdefault(kind, dylib[at + 8 : at + size])
        at += size
    return commands


@native_cases.links_for_macos
@pytest.mark.parametrize(("target", "processor"), [(None, 0x0100000C), ("mac-x64", 0x01000007)])
def test_a_dylib_has_what_the_loader_of_macos_demands(tmp_path, target, processor):
    native_cases.table().model.export(tmp_path / "libchurn.dylib", target)
    data = (tmp_path / "libchurn.dylib").read_bytes()
    magic, cpu, _, kind, _, _, flags = struct.unpack_from("<7I", data)
    assert (magic, cpu, kind) == (0xFEEDFACF, processor, 6)
    assert flags & 1  # no undefined symbol
    commands = load_commands(data)
    assert target or SIGNATURE in commands  # Apple's own processors load only what is signed
    assert UUID in commands and b"/usr/lib/libSystem.B.dylib\0" in commands[LIBRARY]
    assert b"@rpath/libchurn.dylib\0" in commands[OWN_NAME]


@linux_tools
@pytest.mark.parametrize(
    ("target", "compiler", "emulator"),
    [("mac-x64", "gcc", []), ("mac-arm64", "aarch64-linux-gnu-gcc", ["qemu-aarch64"])],
)
def test_the_code_in_a_dylib_predicts_the_same(tmp_path, need, target, compiler, emulator):
    """It asks nothing of the system, so a Linux program can hold the file as it is, and call into it."""
    need(compiler, *emulator)
    cases, lines = [native_cases.table(), native_cases.cnn()], [".text"]
    export_with_main(tmp_path, cases, ".dylib", target)
    for case in cases:
        data = (tmp_path / f"{case.name}.dylib").read_bytes()
        start, count, names, _ = struct.unpack("<4I", load_commands(data)[SYMBOLS])
        lines += [".balign 16384", f'{case.name}: .incbin "{case.name}.dylib"']
        for name_at, _, address in struct.iter_unpack("<IIQ", data[start : start + 16 * count]):
            name = data[names + name_at :].partition(b"\0")[0].decode()
            if name.startswith(f"_{case.name}_"):  # C's names start with an underscore there
                lines += [f".globl {name[1:]}", f".set {name[1:]}, {case.name} + {address}"]
    (tmp_path / "images.s").write_text("\n".join([*lines, ""]))
    run(tmp_path, compiler, "-static", "-Wl,-z,noexecstack", "main.c", "images.s", "-o", "main")
    assert_output(cases, run(tmp_path, *emulator, "./main"))
