"""`BS.Network`, with which a network is built on a saved one, or on copies of its parts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import Parameter, Signature

import netsharp.cntk as C
from netsharp import graph as g
from netsharp.brainscript.language.values import ArrayValue, Record, Thunk, Value, record_of
from netsharp.brainscript.library.operations import dropout
from netsharp.brainscript.library.registry import BuildContext, Nodes, builtin, one_of
from netsharp.brainscript.network import load_network
from netsharp.brainscript.places import as_path, is_file, looked_in
from netsharp.cntk import Function, Variable
from netsharp.cntk.core.functions import close_loops, operation
from netsharp.cntk.model_files.saved_graph import block_output
from netsharp.cntk.variables import Stored, walk
from netsharp.frontends.diagnostics import Code, Mistake
from netsharp.graph import Node
from netsharp.graph.modes import WhenTraining
from netsharp.graph.node import rewrite

_BATCH_NORM = "BatchNormalization"


@builtin("BS.Network.Load")
def load(path_name: str, context: BuildContext) -> Record:
    """The model's nodes by name, with `_` for a dot. An earlier command may be yet to train it."""
    path = as_path(path_name)
    if (network := context.planned.get(path.absolute())) and context.trains:
        help = "run that command first, and then this one alone, with `command=`"
        raise Mistake(Code.UNSUPPORTED, f"an earlier command trains {path}, so this one cannot go on", help)
    if not network:
        if not is_file(path):
            raise Mistake(Code.NEEDS_DATA, f"there is no file {path}", looked_in(path))
        network = load_network(path)
    context.files.append(path)
    if any(x.sequence_axis for x in walk(network.nodes.values())):
        context.require_sequences()
    found = list(network.nodes.values())
    if context.trains:
        found = _copied(found, {}, _remade_dropout(found, context))
    context.loaded.update(walk(found))
    # Lazy, so that only the nodes in use join the new network.
    nodes = {
        name: Thunk(partial(found.__getitem__, at), context.place) for at, name in enumerate(network.nodes)
    }
    groups = {"criterion": network.criteria, "evaluation": network.evaluations, "output": network.outputs}
    members = {name.replace(".", "_"): thunk for name, thunk in nodes.items()}
    for tag, names in groups.items():
        members[f"{tag}Nodes"] = Thunk(None, context.place, ArrayValue([nodes[name] for name in names]))
    return Record(members)


Remade = Mapping[Variable, tuple[Callable[..., Variable], Sequence[Variable]]]
"""For a node, a function that makes its replacement, and the nodes whose copies that takes."""


def _copied(outputs: Sequence[Variable], given: Mapping[Variable, Variable], remade: Remade) -> Nodes:
    """Copy what depends on the nodes that are `given` or `remade`. Those may close a loop."""
    blanks: dict[Variable, Variable] = {x: C.placeholder() for x in (*given, *remade)}
    wanted = list(dict.fromkeys([*outputs, *(y for _, operands in remade.values() for y in operands)]))
    whole = C.combine(wanted).clone("share", blanks)
    copies = dict(zip(wanted, whole.outputs, strict=True))
    sources = {blanks[x]: new for x, new in given.items()}
    for x, (make, operands) in remade.items():
        sources[blanks[x]] = make(*map(copies.get, operands))
        sources[blanks[x]].name = x.name
    close_loops(sources)
    return [sources.get(copies[x], copies[x]) for x in outputs]


def _of_kind(op_name: str, nodes: Sequence[Variable]) -> list[Function]:
    """A layer that CNTK saved has the name of the operation inside it, and doesn't count."""
    functions = (x for x in nodes if isinstance(x, Function))
    return [x for x in functions if x.op_name == op_name and x.operation is not block_output]


def _remade_dropout(outputs: Sequence[Variable], context: BuildContext) -> Remade:
    """As in CNTK, a model's dropout takes the rate of the present training."""
    return {x: (partial(dropout, context=context), x.inputs[:1]) for x in _of_kind("Dropout", walk(outputs))}


@operation(_BATCH_NORM)
def _with_fixed_statistics(*operands: Node, original: Function) -> Node:
    result, earlier = original.lower(operands, 0), set(g.walk(operands))
    assert isinstance(result, Node)
    return rewrite(
        [result], lambda x: x.operands[1] if isinstance(x.op, WhenTraining) and x not in earlier else x
    )[0]


@builtin("BS.Network.CloneFunction")
def clone_function(
    input_nodes: Nodes, output_nodes: Value, context: BuildContext, *, parameters: str = "learnable"
) -> Callable[..., Value]:
    """A function that copies the part of a network between these nodes, which may be a record of outputs."""
    one_of(parameters, ["learnable", "constant", "shared"], "parameters")
    is_record = isinstance(output_nodes, Record)
    outputs = {name: x.get() for name, x in output_nodes.members.items()} if is_record else {"": output_nodes}
    if not (outputs and all(isinstance(x, Variable) for x in outputs.values())):
        raise Mistake(Code.TYPE, "the outputs must be a node, or a record of nodes")
    roots, inputs = list(outputs.values()), set(input_nodes)
    inside = [x for x in walk(roots, lambda x: () if x in inputs else x.inputs) if x not in inputs]
    # The training fills these in later.
    filled = {context.dropout_rate, *(x for x, _, _ in context.statistics)}
    weights = [x for x in inside if isinstance(x, Stored) and x not in filled and parameters != "shared"]
    if not all(x.has_shape for x in weights):
        raise Mistake(Code.SIZE, "a parameter whose size is not known yet cannot be copied")
    fixed: Remade = {
        x: (partial(_with_fixed_statistics, original=x), x.inputs)
        for x in _of_kind(_BATCH_NORM, inside)
        if parameters == "constant"
    }

    def twin(x: Stored) -> Variable:
        copy = C.Constant(x.current(), name=x.name) if parameters == "constant" else x.copied()
        context.multipliers[copy] = context.multipliers.get(x, 1)
        context.unregularised.update([copy] if x in context.unregularised else [])
        return copy

    def apply(**arguments: Variable) -> Value:
        context.spend_nodes(len(inside))
        given = dict(zip(input_nodes, arguments.values(), strict=True))
        older = set(walk([*roots, *arguments.values()]))
        copies = _copied(roots, given | {x: twin(x) for x in weights}, fixed)
        for x in set(walk(copies)) - older:  # the new network names its own nodes
            x.name = "" if x.is_output else x.name
        return record_of(context.place, dict(zip(outputs, copies, strict=True))) if is_record else copies[0]

    names = (f"input{at}" for at in range(1, len(input_nodes) + 1))
    vars(apply)["__signature__"] = Signature(
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=Variable) for name in names]
    )
    return apply


@builtin("BS.Seq2Seq.GreedySequenceDecoderFrom")
def greedy_decoder(model: Value, context: BuildContext) -> Record:
    """The model that reads its own last output where it was trained on the true one."""

    def node(name: str) -> Variable:
        member = model.members.get(name) if isinstance(model, Record) else None
        if not (member and isinstance(x := member.get(), Variable)):
            raise Mistake(Code.TYPE, f"the decoder needs a loaded model that has the node `{name}`")
        return x

    history: Remade = {node("decoderHistoryHook"): (C.alias, [node("decoderHistoryFromOutput")])}
    (scores,) = _copied([node("z")], {}, history)
    outputs = {
        "decodeOut": C.hardmax(scores),
        "inputsOut": C.alias(node("inputSequence")),
        "labelsOut": C.alias(node("labelSequence")),
    }
    context.tagged.setdefault("output", []).extend(outputs.values())
    return record_of(context.place, outputs)
