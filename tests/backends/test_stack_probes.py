"""Code for Windows touches a large frame page by page. Wine would not notice if it didn't."""

import re
import subprocess

import pytest

from netsharp.llvm import jit
from netsharp.llvm.builder import BYTE, POINTER, WORD, Function, constant
from netsharp.llvm.library import Library
from netsharp.llvm.module import Module
from netsharp.llvm.target import Target
from netsharp.model.export.native.platforms import linked, platform_for

# A stack that grows as Windows' does: a fault in the page just below it adds that page, and any other kills.
GROWING_STACK = """
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
enum { PAGE = 4096, SIZE = 1 << 20 };
static char *lowest, spare[1 << 16];
static long long wanted, result;
#ifdef __x86_64__
__attribute__((ms_abi))
#endif
void large(long long, long long *);
static void grow(int number, siginfo_t *fault, void *context) {
    if ((char *)fault->si_addr < lowest - PAGE) _Exit(1);
    mprotect(lowest -= PAGE, PAGE, PROT_READ | PROT_WRITE);
}
static void call(void) { large(wanted, &result); }
int main(int count, char **arguments) {
    static ucontext_t outside, inside;
    char *stack = mmap(0, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(lowest = stack + SIZE - PAGE, PAGE, PROT_READ | PROT_WRITE);
    sigaltstack(&(stack_t){.ss_sp = spare, .ss_size = sizeof spare}, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = grow, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
    wanted = atoll(arguments[1]);
    getcontext(&inside);
    inside.uc_stack = (stack_t){.ss_sp = stack, .ss_size = SIZE}, inside.uc_link = &outside;
    makecontext(&inside, call, 0);
    swapcontext(&outside, &inside);
    printf("%lld", result);
}
"""


def large_frame(fixed_bytes):
    """Uses the far end of a fixed frame, then of one as large as it is told, and hands that size back."""
    f = Function()
    size, result = f.parameter(WORD), f.parameter(POINTER)
    f.effect(f"store volatile i8 1, {f.stack(BYTE, fixed_bytes)}")
    with f.when(f.compare("gt", size, constant(0))):
        f.effect(f"store volatile i8 1, {f.fresh(f'alloca i8, {size}', POINTER)}")
    f.store(result, size)
    return f


@pytest.mark.linux("links and runs Linux programs")
@pytest.mark.parametrize("fixed_bytes", [3000, 4096, 8192, 100_001])
@pytest.mark.parametrize(
    ("processor", "compiler", "emulator"),
    [("x86_64", "gcc", []), ("aarch64", "aarch64-linux-gnu-gcc", ["qemu-aarch64"])],
    ids=["x86", "arm"],
)
def test_no_page_is_skipped(tmp_path, need, processor, compiler, emulator, fixed_bytes):
    need(compiler, *emulator)
    target = Target(f"{processor}-pc-windows-msvc-elf", "", "")  # as llvmlite compiles on Windows
    text = Module(target).text({"large": large_frame(fixed_bytes)})
    (tmp_path / "large.o").write_bytes(jit.object_code(text, target))
    (tmp_path / "main.c").write_text(GROWING_STACK)
    subprocess.run([compiler, "-static", "main.c", "large.o", "-o", "main"], cwd=tmp_path, check=True)
    for size in ("0", "16", "4096", "12288", "70000"):
        assert subprocess.check_output([*emulator, tmp_path / "main", size], text=True) == size


@pytest.mark.parametrize("name", ["win-x64", "aarch64-windows"])
def test_a_dll_with_a_large_frame_probes_it_with_no_runtime(tmp_path, name):
    platform = platform_for(tmp_path / "large.dll", name)
    library = Library(platform.target, platform.faster, is_dll=True)
    library.export_both("large", library.add(large_frame(100_000)), [WORD], WORD)
    assert re.search(r"(callq|bl)\s+__chkstk", jit.assembly(library.text(), platform.target))
    code = jit.object_code(library.text(), platform.target, for_linker=True)
    assert linked(code, platform, "large.dll", library.symbols).startswith(b"MZ")
