"""Makes the hashes that an ONNX export takes for a text. It needs no library, so it is easy to port.

python text_hashes.py "Where is my new card?"
"""

import sys
import unicodedata
from itertools import pairwise

MIXER, SPREADER, RUN_SEED, WORD_SEED = 0x2C1B3C6D, 0x61C88647, 0x1F3D5B79, 0x3C6EF373
BITS = 0xFFFFFFFF


def hashes(text: str, letters: int = 0x3000) -> list[int]:
    """`letters` is in the export's metadata. A character from there on is kept as it is, as a word."""
    found, words = set(), []
    for chunk in chunks(text, letters):
        codes = [ord(" "), *(code for code, _ in chunk), ord(" ")]
        for size in range(2, 6):
            found.update(hashed(RUN_SEED, codes[at : at + size]) for at in range(len(codes) - size + 1))
        word: list[int] = []
        for code, is_alone in chunk:
            if is_alone:
                words += [word, [code]]
                word = []
            else:
                word.append(code)
        words.append(word)
    whole = [hashed(WORD_SEED, word) for word in words if word]
    pairs = [mixed(first * SPREADER, second) for first, second in pairwise(whole)]
    found.update(x << 1 & BITS for x in whole + pairs)
    return sorted(x - (x >> 31 << 32) for x in found)  # as signed 32-bit integers


def chunks(text: str, letters: int) -> list[list[tuple[int, bool]]]:
    """What lies between spaces. Each character is its plain form's code, and whether it is a word alone."""
    found: list[list[tuple[int, bool]]] = [[]]
    for char in text:
        kind = unicodedata.category(char)
        if ord(char) >= letters:
            found[-1].append((ord(char), True))
        elif char.isspace() or kind == "Cc" or char == "\u200b":
            found.append([])
        elif not (kind == "Cf" or is_accent(char) or "\ufe00" <= char <= "\ufe0f"):
            parts = [x for x in unicodedata.normalize("NFKD", char.casefold()) if not is_accent(x)]
            plain = "'" if char == "\u2019" else parts[0] if len(parts) == 1 and parts != [" "] else char
            found[-1].append((ord(plain.lower()[0]), kind[0] not in "LNM" or "\u3040" <= char <= "\u9fff"))
    return [chunk for chunk in found if chunk]


def is_accent(char: str) -> bool:
    return "\u0300" <= char <= "\u036f"


def hashed(state: int, codes: list[int]) -> int:
    for code in codes:
        state = mixed(state, code)
    return state


def mixed(state: int, more: int) -> int:
    product = (state ^ more) * MIXER & BITS
    return product ^ product >> 15 | 1


if __name__ == "__main__":
    print(hashes(" ".join(sys.argv[1:])))
