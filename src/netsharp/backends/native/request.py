"""Everything that decides a program's machine code."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import llvmlite

from netsharp import __version__, graph, llvm
from netsharp.graph import Program, graph_to_json
from netsharp.llvm.target import Target

MOST_DENSITY_FOR_SKIPPING = 0.3
"""The share of non-zeros up to which visiting only those is faster than a dense product."""


@dataclass(frozen=True)
class Request:
    program: Program
    capacity: int
    """The most rows in a batch."""
    most_parts: int
    sparse_inputs: tuple[str, ...]
    target: Target
    prepares: bool = False
    """Whether the caller will run PREPARE, which writes to the state's memory."""

    def key(self) -> str:
        facts = [
            graph_to_json(self.program.roots),
            list(self.program.outputs),
            [self.capacity, self.most_parts, self.sparse_inputs, self.prepares],
        ]
        return cache_key(facts, self.target)


def cache_key(facts: object, target: Target) -> str:
    return _digest([facts, _compiler_digest(target)])


def _digest(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, check_circular=False).encode()).hexdigest()


@cache
def _compiler_digest(target: Target) -> str:
    sources = [source_digest(Path(file).parent) for file in (graph.__file__, llvm.__file__, __file__)]
    return _digest([asdict(target), __version__, llvmlite.__version__, sources])


@cache
def source_digest(package: Path) -> str:
    """Covers a package and its subfolders, since a checkout changes without its version changing."""
    digest = hashlib.sha256()
    for source in sorted(package.rglob("*.py")):
        digest.update(source.relative_to(package).as_posix().encode() + b"\0" + source.read_bytes())
    return digest.hexdigest()
