"""Stack probes, which touch a large stack frame one page at a time.

Windows grows a stack only when the page just below it is touched, so a frame that skips that page crashes.
LLVM writes the probe inline for other systems. For Windows it calls a routine of the C runtime, which an
export must do without, so each module has its own.
"""

from netsharp.llvm.target import Target

# The routine has a calling convention of its own, which IR cannot express. It is given as machine code
# because llvmlite has an assembler only for the processor that it runs on.
_X86_PROBE = (  # rax holds the frame's size, and every register is kept
    "50",  # push rax
    "51",  # push rcx
    "48 89 e1",  # mov rcx, rsp
    "48 81 e9 00 10 00 00",  # again: sub rcx, 4096
    "84 01",  # test [rcx], al
    "48 2d 00 10 00 00",  # sub rax, 4096
    "77 ef",  # ja again
    "59",  # pop rcx
    "58",  # pop rax
    "c3",  # ret
)
_ARM_PROBE = (  # x15 holds a sixteenth of the size, and only x16 and x17 may change
    "f0 03 00 91",  # mov x16, sp
    "11 12 0f cb",  # sub x17, x16, x15, lsl 4
    "1f 02 40 39",  # again: ldrb wzr, [x16]
    "1f 02 11 eb",  # cmp x16, x17
    "10 06 40 d1",  # sub x16, x16, 4096
    "a8 ff ff 54",  # b.hi again
    "c0 03 5f d6",  # ret
)
_ROUTINE = "__chkstk"
"""The only name that LLVM calls on Arm. Being internal, it doesn't clash with the C runtime's."""


def probe_attribute(target: Target) -> str:
    """The attribute that makes a function touch a large stack frame a page at a time."""
    if target.is_windows:
        return f'"probe-stack"="{_ROUTINE}"'
    return '"probe-stack"="inline-asm"' if target.pointer_bytes == 8 else ""


def probe_definition(target: Target) -> str:
    """The IR of the routine that the attribute names, if it names one."""
    if not target.is_windows:
        return ""
    code = bytes.fromhex(" ".join(_X86_PROBE if target.is_x86 else _ARM_PROBE))
    body = f'[{len(code)} x i8] c"\\' + code.hex("\\") + '"'
    return f"define internal void @{_ROUTINE}() naked nounwind prologue {body} {{ unreachable }}"
