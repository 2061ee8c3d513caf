"""The codes of diagnostics. docs/netsharp.md and docs/brainscript.md say what each means there."""

from enum import StrEnum


class Code(StrEnum):
    BAD_TEXT = "N001"
    SYNTAX = "N002"
    LIMIT = "N003"
    UNSUPPORTED = "N004"
    DUPLICATE = "N010"
    UNKNOWN_CONSTANT = "N011"
    UNKNOWN_LAYER = "N012"
    UNKNOWN_FUNCTION = "N013"
    ATTRIBUTE = "N014"
    CYCLE = "N015"
    TYPE = "N020"
    ARITHMETIC = "N021"
    SIZE = "N030"
    STRUCTURE = "N031"
    VALUE_COUNT = "N032"
    SHARING = "N033"
    WINDOW = "N034"
    DATA_MISMATCH = "N040"
    NEEDS_DATA = "N041"
    UNUSED_LAYER = "N050"
    NO_EDGES = "N051"
    LOOSE_WINDOWS = "N052"
