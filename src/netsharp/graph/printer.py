"""Programs as text, for people to read: one line for each operation, in the order of evaluation."""

from dataclasses import fields

from netsharp.graph.composite import Composite
from netsharp.graph.elementwise import Elementwise
from netsharp.graph.node import Node, show_shape, walk
from netsharp.graph.program import Program
from netsharp.graph.simplify import number_in


def show_program(program: Program) -> str:
    """Lists the inputs and the state, the operations, and then the outputs and the updates."""
    leaves = [("input", program.inputs), ("state", program.state)]
    lines = [f"{kind} {show_name(name)}: {_type(x)}" for kind, named in leaves for name, x in named.items()]
    by_op = {x.op: show_name(name) for _, named in leaves for name, x in named.items()}
    names: dict[Node, str] = {}
    for node in walk(program.roots):
        if node.op in by_op:
            names[node] = by_op[node.op]
        elif (number := number_in(node)) is not None:
            names[node] = show_number(number)
        else:
            names[node] = name = f"%{len(lines) - len(by_op)}"
            label = "" if node.label is None else f"  # {node.label!r}"
            lines.append(f"{name}: {_type(node)} = {_call(node, [names[x] for x in node.operands])}{label}")
    lines += [f"output {show_name(name)} = {names[y]}" for name, y in program.outputs.items()]
    lines += [f"update {names[old]} = {names[new]}" for old, new in program.updates.items()]
    return "\n".join(lines)


def show_name(name: str) -> str:
    """An array's name, in quotes, so that `'H/weights'` doesn't read as a quotient."""
    return repr(name)


def show_number(number: float) -> str:
    return str(int(number)) if float(number).is_integer() and abs(number) < 2**32 else f"{number:.7g}"


def _type(node: Node) -> str:
    return node.dtype + show_shape(node.shape)


def _call(node: Node, operands: list[str]) -> str:
    match node.op:
        case Elementwise(name) | Composite(name):
            return f"{name}({', '.join(operands)})"
    shown = [field.name for field in fields(node.op) if field.name not in ("shape", "dtype")]
    attributes = [f"{name}={getattr(node.op, name)!r}" for name in shown]
    return f"{type(node.op).__name__}({', '.join(operands + attributes)})"
