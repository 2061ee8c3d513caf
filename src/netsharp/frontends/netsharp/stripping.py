"""A script's text as a model file keeps it: without a second copy of the weights."""

import re
from collections.abc import Iterable

from netsharp.errors import NetsharpError
from netsharp.frontends.diagnostics import Report, Source, Span
from netsharp.frontends.netsharp.parser import parse_declarations
from netsharp.frontends.netsharp.script import parse_script
from netsharp.frontends.netsharp.syntax import Binding, names_in

_LONGEST_KEPT_WHOLE = 20_000
_BEFORE_BINDING = re.compile(r"(?:\b[cC]onst)?[ \t]*\Z")
_AFTER_VALUE = re.compile(r"(?:[\s)]|//[^\n]*|/\*.*?\*/)*+;", re.DOTALL)
_LOOK_BACK = 40


def without_weights(text: str) -> str:
    """A long script less its `Weights` and `Biases`, and the constants that nothing else needs."""
    if len(text) <= _LONGEST_KEPT_WHOLE:
        return text
    source = Source(text, "the model's script")
    tree = parse_declarations(Report(source))
    attributes = [binding for layer in tree.layers for binding in layer.attributes]
    attributes += [b for layer in tree.layers for bundle in layer.bundles for b in bundle.attributes]
    given = [binding for binding in attributes if binding.name.text in ("Weights", "Biases")]
    if not given:
        return text

    constants = {binding.name.text: binding for binding in tree.constants}
    needed = re.findall(r"\w+", _without(source.text, [*given, *constants.values()]))
    while needed:
        if constant := constants.pop(needed.pop(), None):
            needed += [name.text for name in names_in(constant.value)]
    shorter = re.sub(r"\n{3,}", "\n\n", _without(source.text, [*given, *constants.values()]))
    try:
        parse_script(shorter)
    except NetsharpError:  # an odd layout, such as a comment between `const` and its name
        return text
    return shorter


def _without(text: str, bindings: Iterable[Binding]) -> str:
    pieces, position = [], 0
    for span in sorted(_whole_span(text, binding) for binding in bindings):
        pieces.append(text[position : span.start])
        position = span.end
    return "".join([*pieces, text[position:]])


def _whole_span(text: str, binding: Binding) -> Span:
    start, end = binding.name.span.start, binding.value.span.end
    before = _BEFORE_BINDING.search(text, max(0, start - _LOOK_BACK), start)
    after = _AFTER_VALUE.match(text, end)
    return Span(before.start() if before else start, after.end() if after else end)
