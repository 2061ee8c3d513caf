"""A model as machine code for any target, with a C header and a C# class."""

import re
from pathlib import Path

from netsharp.files import check_replaceable, write_whole
from netsharp.llvm.jit import assembly, loaded_bytes, object_code
from netsharp.llvm.library import Library
from netsharp.model.export.native.csharp import class_name, csharp_text
from netsharp.model.export.native.entry_points import EntryPoints
from netsharp.model.export.native.header import header_text
from netsharp.model.export.native.interface import MARK, Interface, symbol_prefix
from netsharp.model.export.native.platforms import check_linker, linked, platform_for, stack_bytes
from netsharp.model.indices import bad_index_count
from netsharp.model.predictor import Predictor
from netsharp.model.schema import Schema


def export_native(path: Path, schema: Schema, predictor: Predictor, target: str | None) -> tuple[str, ...]:
    """Write the files, once all of them are made. Gives the lines to tell the user."""
    platform, suffix = platform_for(path, target), path.suffix.lower()
    header, source = path.with_suffix(".h"), path.with_suffix(".cs") if platform.target.has_system else None
    for side_file in filter(None, (header, source)):
        check_replaceable(side_file, rb"\A[^\n]*" + re.escape(MARK.encode()))
    if suffix != ".o":
        check_linker(path)

    interface = Interface(symbol_prefix(path), schema, bad_index_count(predictor.program.roots) is not None)
    library = Library(platform.target, platform.faster, is_dll=suffix == ".dll")
    entries = EntryPoints(library, interface, predictor, platform.is_microcontroller)
    module = library.text()
    code = object_code(module, platform.target, for_linker=True)
    files = {
        path: code if suffix == ".o" else linked(code, platform, path.name, library.symbols),
        header: header_text(interface, entries, platform, path.name).encode(),
    }
    if source:
        files[source] = csharp_text(interface, _library_name(path)).encode()
    for name, data in files.items():
        write_whole(name, [data])

    memory = f"{entries.scratch_bytes:,} bytes of scratch"
    if platform.is_microcontroller:
        memory += f" and {stack_bytes(assembly(module, platform.target)):,} of stack"
    return (
        f"Wrote {path} for {platform.name}: it runs on {platform.runs_on}",
        f"Wrote {header}: call {interface.prefix}_predict from C or C++",
        *([f"Wrote {source}: call {class_name(interface)}.Predict from C#"] if source else []),
        f"Flash: {loaded_bytes(code):,} bytes of code and weights. RAM: {memory} for each thread",
    )


def _library_name(path: Path) -> str:
    """The name for DllImport. .NET adds the system's suffix, but on Windows not to a name with a dot."""
    return path.name if "." in path.stem and path.suffix.lower() != ".o" else path.stem
