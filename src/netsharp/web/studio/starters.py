"""Scripts to start from, written for the data at hand."""

from netsharp.data.schema import ImageFormat

_OUTPUT = "output Result auto from {} all;\n"
_LEAST_SIDE_FOR_TWO_POOLS = 16


def starters(image: ImageFormat | None) -> dict[str, str]:
    """`image` is None for a table, or without data."""
    source = "Picture" if image else "Data"
    start = f"input {source} {list(image.shape) if image else 'auto'};\n"
    scripts = {
        "One hidden layer": (
            "// Every node of H sees the whole input.\n// `auto` takes a size from the data.\n"
            f"{start}hidden H [100] rlinear from {source} all;\n{_OUTPUT.format('H')}"
        ),
        "Two hidden layers": (
            f"const Width = 200;\n\n{start}hidden H1 [Width] rlinear from {source} all;\n"
            f"hidden H2 [Width] rlinear from H1 all;\n{_OUTPUT.format('H2')}"
        ),
        "Skip connection": (
            f"// The output sees the input directly, as well as through H.\n{start}"
            f"hidden H [64] rlinear from {source} all;\n"
            f"output Result auto {{\n  from H all;\n  from {source} all;\n}}\n"
        ),
    }
    if image and not image.channels_last:
        scripts["Convolutional"] = start.join(_convolutional(image))
    return scripts


def _convolutional(image: ImageFormat) -> tuple[str, str]:
    """What comes before the input, and what follows it."""
    before = (
        "// Kernels slide over the picture, and pools halve each side.\n"
        "const Window = [1, 2, 2];\nconst Same = [false, true, true];\n\n"
    )
    after, source, depth = "", "Picture", image.channels
    stages = (16, 32) if min(image.height, image.width) >= _LEAST_SIDE_FOR_TWO_POOLS else (32,)
    for number, maps in enumerate(stages, 1):
        after += (
            f"\nhidden C{number} auto rlinear from {source} convolve {{\n"
            f"  KernelShape = [{depth}, 3, 3];\n  Padding = Same;\n  MapCount = {maps};\n}}\n"
            f"hidden P{number} auto from C{number} max pool {{\n"
            "  KernelShape = Window;\n  Stride = Window;\n}\n"
        )
        source, depth = f"P{number}", maps
    return before, f"{after}\nhidden H [64] rlinear from {source} all;\n{_OUTPUT.format('H')}"
