"""`BS.Network.Load`, with which a network is built on a saved one."""

from functools import partial

from netsharp.brainscript.language.values import ArrayValue, Record, Thunk
from netsharp.brainscript.library.registry import BuildContext, builtin
from netsharp.brainscript.network import load_network
from netsharp.brainscript.places import as_path, is_file, looked_in
from netsharp.cntk.variables import walk
from netsharp.frontends.diagnostics import Code, Mistake


@builtin("BS.Network.Load")
def load(path_name: str, context: BuildContext) -> Record:
    """The model's nodes by name, with `_` for a dot. An earlier command may be yet to train it."""
    if context.planned is None:
        raise Mistake(Code.UNSUPPORTED, "`BS.Network.Load` is supported only in `test` and `write`")
    path = as_path(path_name)
    if not (network := context.planned.get(path.absolute())):
        if not is_file(path):
            raise Mistake(Code.NEEDS_DATA, f"there is no file {path}", looked_in(path))
        network = load_network(path)
    context.files.append(path)
    context.loaded.update(walk(network.nodes.values()))
    if any(x.sequence_axis for x in context.loaded):
        context.require_sequences()
    # Lazy, so that only the nodes in use join the new network.
    nodes = {name: Thunk(partial(network.nodes.get, name), context.place) for name in network.nodes}
    groups = {"criterion": network.criteria, "evaluation": network.evaluations, "output": network.outputs}
    members = {name.replace(".", "_"): thunk for name, thunk in nodes.items()}
    for tag, names in groups.items():
        members[f"{tag}Nodes"] = Thunk(None, context.place, ArrayValue([nodes[name] for name in names]))
    return Record(members)
