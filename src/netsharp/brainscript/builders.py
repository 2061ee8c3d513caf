"""Building a network with new weights, from a `BrainScriptNetworkBuilder` or a `SimpleNetworkBuilder`."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from math import prod
from pathlib import Path

from netsharp.brainscript import library
from netsharp.brainscript.config.blocks import Block, Setting
from netsharp.brainscript.config.scanner import NETWORK_KEYS
from netsharp.brainscript.language import syntax
from netsharp.brainscript.language.evaluator import Evaluator
from netsharp.brainscript.language.lexer import tokenise
from netsharp.brainscript.language.parser import parse
from netsharp.brainscript.language.values import ArrayValue, Budget, Record, Thunk, describe, items_of
from netsharp.brainscript.library import BuildContext
from netsharp.brainscript.library.registry import TAGS, NeedsSequences
from netsharp.brainscript.limits import MAX_DEPTH, MAX_WEIGHTS
from netsharp.brainscript.network import Network
from netsharp.brainscript.places import fail
from netsharp.brainscript.simple_builder import simple_network
from netsharp.cntk import Constant
from netsharp.cntk.variables import Stored, Variable, walk
from netsharp.frontends.diagnostics import MAX_ERRORS, Code, Diagnostic, ScriptError

SIMPLE_KEY = "SimpleNetworkBuilder"
_NDL_KEY = "NDLNetworkBuilder"
BUILDER_KEYS = [*NETWORK_KEYS, SIMPLE_KEY, _NDL_KEY]
_FRAMES_PER_LEVEL = 8
_GROUPS = {f"{tag}Nodes": tag for tag in TAGS} | {"evalNodes": "evaluation"}


def builder_in(action: Block) -> Setting | None:
    """Find the action's own network builder, or else that of a block around it."""
    found = [x for x in map(action.own, BUILDER_KEYS) if x] or [
        x for x in map(action.find, BUILDER_KEYS) if x
    ]
    if len(found) > 1:
        fail(Code.DUPLICATE, f"{action.title} has several network builders", found[1].key, "keep one")
    if found and found[0].name.lower() == _NDL_KEY.lower():
        help = "write the network in a `BrainScriptNetworkBuilder`"
        fail(Code.UNSUPPORTED, "the older language NDL is not supported", found[0].key, help)
    return found[0] if found else None


def build(
    builder: Setting, drops_out: bool, planned: Mapping[Path, Network] | None = None, trains: bool = False
) -> tuple[Network, BuildContext]:
    """Make the network. `drops_out` says whether any epoch has a dropout rate above 0."""
    rate = Constant(0, name="dropoutRate") if drops_out else None
    new_context = partial(BuildContext, builder.key, rate, planned=planned or {}, trains=trains)
    context = new_context()
    if builder.name.lower() == SIMPLE_KEY.lower():
        network = simple_network(builder.block, context)
    else:
        with _deep_stack():
            try:
                network = _scripted(builder, context)
            except NeedsSequences:
                context = new_context(has_sequences=True)
                network = _scripted(builder, context)
    stored = [x for x in walk(network.nodes.values()) if isinstance(x, Stored)]
    if (weights := sum(prod(x.shape) for x in stored)) > MAX_WEIGHTS:
        fail(
            Code.LIMIT, f"the network has {weights:,} weights, and the limit is {MAX_WEIGHTS:,}", builder.key
        )
    return network, context


@contextmanager
def _deep_stack() -> Iterator[None]:
    """Raise Python's recursion limit for a while. The evaluator bounds its own depth."""
    usual = sys.getrecursionlimit()
    sys.setrecursionlimit(usual + _FRAMES_PER_LEVEL * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(usual)


def _scripted(builder: Setting, context: BuildContext) -> Network:
    """Evaluate a network's text, with the members that later settings override."""
    texts = [tokenise(body, builder.owner.expand, builder.owner.files) for body in builder.bodies()]
    context.text = " ".join(token.text for tokens in texts for token in tokens)
    whole, *overrides = map(parse, texts)
    for override in overrides:  # only blocks are merged, and each parses as a record
        assert isinstance(whole, syntax.RecordOf) and isinstance(override, syntax.RecordOf)
        whole.members.update(override.members)
    budget = Budget()
    record = Evaluator(budget, partial(library.look_up, context, budget), library.NAMES).value(whole, None)
    if not isinstance(record, Record):
        fail(
            Code.TYPE,
            f"a network must be a record, not {describe(record)}",
            whole.place,
            "enclose it in `{ }`",
        )
    _compute_all(record)
    for thunk in context.awaited:  # one that only a delay needs may still be open
        thunk.get()
    groups = {tag: list(context.tagged.get(tag, ())) for tag in TAGS}
    for key in filter(record.members.__contains__, _GROUPS):
        member = record.members[key]
        for node in items_of(member.get()):
            if not isinstance(node, Variable):
                fail(Code.TYPE, f"`{key}` must list nodes, not {describe(node)}", member.place)
            groups[_GROUPS[key]].append(node)
    nodes = _name_nodes(record, groups, context)
    criteria, evaluations, outputs = (list(dict.fromkeys(x.name for x in groups[tag])) for tag in TAGS[2:])
    return Network(nodes, criteria, evaluations, outputs)


def _compute_all(record: Record) -> None:
    """Evaluate each member on its own, so that one run shows every independent mistake."""
    errors: dict[tuple[object, ...], Diagnostic] = {}
    for member in record.members.values():
        try:
            member.get()
        except ScriptError as error:
            (diagnostic,) = error.diagnostics
            errors.setdefault((diagnostic.excerpt, diagnostic.message), diagnostic)
            if diagnostic.code == Code.LIMIT or len(errors) == MAX_ERRORS:
                break
    if errors:
        raise ScriptError(errors.values())


def _name_nodes(
    record: Record, groups: dict[str, list[Variable]], context: BuildContext
) -> dict[str, Variable]:
    """Name each node by its shortest path. Of equal paths, that of the member which made it wins."""
    paths = [(path, thunk) for path, thunk in _paths(record) if thunk.known.has_shape]
    own = [thunk.known for path, thunk in paths if thunk.known not in context.loaded or "." not in path]
    used = set(walk([*own, *(x for group in groups.values() for x in group)]))
    paths = [(path, thunk) for path, thunk in paths if thunk.known in used]  # not what was only copied

    def rank(entry: tuple[str, Thunk]) -> tuple[bool, int, bool]:
        path, thunk = entry
        is_reference = thunk.place.text.isidentifier()
        return path.partition("[")[0] in _GROUPS, path.count(".") + path.count("["), is_reference

    nodes: dict[str, Variable] = {}
    named = {x for x in context.loaded if x.name}
    grouped = [(f"{tag}{position}", x) for tag, group in groups.items() for position, x in enumerate(group)]
    for position, (path, x) in enumerate([*((p, t.known) for p, t in sorted(paths, key=rank)), *grouped]):
        if not x.has_shape:
            fail(Code.SIZE, "nothing gives this parameter its size", context.places.get(x, context.place))
        if x not in named:
            nodes[path], x.name = x, path
            named.add(x)
        elif position < len(paths) and path.partition("[")[0] not in _GROUPS:
            nodes[path] = x
        elif x in context.loaded:
            nodes.setdefault(x.name, x)
    return nodes


def _paths(record: Record) -> Iterator[tuple[str, Thunk]]:
    """Yield the path to each node among the values that were evaluated, nearest first."""
    waiting = list(record.members.items())
    seen: set[object] = {record}
    for path, thunk in waiting:
        value = thunk.known
        if isinstance(value, Variable):
            yield path, thunk
        elif isinstance(value, Record | ArrayValue) and value not in seen and len(path) < 1000:
            seen.add(value)
            if isinstance(value, Record):
                waiting += ((f"{path}.{name}", member) for name, member in value.members.items())
            else:
                waiting += ((f"{path}[{at}]", item) for at, item in enumerate(value.thunks, value.first))
