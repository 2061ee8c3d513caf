"""Arrays beside pages that cannot be touched, so that a stray access crashes."""

import ctypes
import mmap
import sys

import numpy as np


def fenced(size, at_end):
    """Bytes with an unreadable page right after them, or right before."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for fence in (0, page + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + fence), page, 0) == 0
    return memory[page + (inner - size) * at_end :][:size]


def fenced_copy(array, at_end):
    copy = fenced(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def guarded(array):
    return array if sys.platform == "win32" else fenced_copy(array, at_end=True)
