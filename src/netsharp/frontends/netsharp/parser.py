"""Tokens to declarations, by recursive descent.

A generated parser (Lark's LALR) was measured at 0.1 s to import and build, and 35 microseconds for each
number of a tuple. It also could not resume after an error at the item that the author meant next.
"""

from netsharp.frontends.diagnostics import Report, listed
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.cursor import Cursor
from netsharp.frontends.netsharp.expression_parser import parse_expression, parse_primary
from netsharp.frontends.netsharp.lexer import DECLARATION_KEYWORDS
from netsharp.frontends.netsharp.syntax import BUNDLE_ATTRIBUTES, Binding, BundleDeclaration, Role
from netsharp.graph import ACTIVATIONS

_ROLES: dict[str, Role] = {"input": "input", "hidden": "hidden", "output": "output"}
_KINDS_BY_FIRST_WORD = {kind.split()[0]: kind for kind in BUNDLE_ATTRIBUTES}
_MISPLACED = {
    "from": "a layer with several bundles puts them in braces: `{ from A all; from B all; }`",
    "param": "`param`, a value supplied by the host program, is not supported; use `const`",
}


def parse_declarations(report: Report) -> syntax.Declarations:
    """Whatever can be read. The rest is in the report."""
    return _Parser(Cursor(report)).run()


class _Parser:
    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._tree = syntax.Declarations(cursor.comments, unread_words=cursor.unread_words)

    def run(self) -> syntax.Declarations:
        while self._cursor.token.kind != "end":
            if not self._cursor.take(";"):
                self._cursor.declaration(self._declaration)
        return self._tree

    def _declaration(self) -> None:
        cursor, keyword = self._cursor, self._cursor.token.text
        if keyword not in (*DECLARATION_KEYWORDS, "Const"):
            help = _MISPLACED.get(keyword)
            cursor.expected(listed(DECLARATION_KEYWORDS, "or"), help, DECLARATION_KEYWORDS)
        cursor.advance()
        if keyword == "share":
            self._share()
        elif cursor.at("{"):
            cursor.block(lambda: self._item(keyword))
        else:
            self._item(keyword)

    def _item(self, keyword: str) -> None:
        if keyword not in _ROLES:
            self._tree.constants.append(self._binding("a constant's name"))
            return
        failures = self._cursor.failures
        layer = self._layer(_ROLES[keyword])
        if self._cursor.failures == failures:  # checking what is left of a layer would give false errors
            self._tree.layers.append(layer)

    def _binding(self, what: str = "an attribute's name") -> Binding:
        name = self._cursor.name(what)
        self._cursor.expect("=")
        value = parse_expression(self._cursor)
        self._cursor.semicolon()
        return Binding(name, value)

    def _layer(self, role: Role) -> syntax.LayerDeclaration:
        cursor = self._cursor
        name = cursor.name("a layer's name")
        start = cursor.token.span
        size = self._size()
        size_span = cursor.span_from(start)
        if role == "input":
            if cursor.at("from", *ACTIVATIONS):
                cursor.expected("`;`", "an input has only a name and a size")
            cursor.semicolon()
            return syntax.LayerDeclaration(role, name, size, size_span)
        # Any name is taken for a function where one fits, so that the error can say what functions there are.
        fits = cursor.token.kind == "name" and cursor.following.text in ("from", "{")
        function = cursor.name("a function") if fits or cursor.token.text.lower() in ACTIVATIONS else None
        if not cursor.at("from", "{"):
            help = f"a layer says what feeds it, as in `{role} {name.text} [10] sigmoid from Source all;`"
            cursor.expected("`from` or `{`", help, ["from"])
        members = cursor.block(self._layer_member) if cursor.at("{") else [self._bundle()]
        bundles = tuple(member for member in members if isinstance(member, BundleDeclaration))
        attributes = tuple(member for member in members if isinstance(member, Binding))
        return syntax.LayerDeclaration(role, name, size, size_span, function, bundles, attributes)

    def _size(self) -> syntax.Expression | None:
        cursor = self._cursor
        if cursor.take("auto"):
            return None
        if cursor.at("[") or cursor.token.kind == "number":
            return parse_primary(cursor)
        if cursor.token.kind != "name" or cursor.following.text in ("[", "auto"):
            cursor.expected("a size, such as `[100]` or `auto`", "the size comes straight after the name")
        return cursor.name("a size")

    def _layer_member(self) -> BundleDeclaration | Binding:
        if self._cursor.at("from"):
            return self._bundle()
        if self._cursor.following.text != "=":
            self._cursor.expected("`from`, an attribute or `}`", spellings=["from"])
        return self._binding()

    def _bundle(self) -> BundleDeclaration:
        cursor = self._cursor
        cursor.expect("from")
        source = cursor.name("a layer's name")
        start = cursor.token.span
        kind = _KINDS_BY_FIRST_WORD.get(cursor.token.text)
        if kind is None:
            help = (
                "each source has a bundle of its own: `{ from A all; from B all; }`"
                if cursor.at(",")
                else None
            )
            cursor.expected(listed(BUNDLE_ATTRIBUTES, "or"), help, list(BUNDLE_ATTRIBUTES))
        for word in kind.split():
            cursor.expect(word)
        kind_span = cursor.span_from(start)
        predicate = self._predicate() if kind == "where" else None
        attributes = []
        if kind in ("all", "where") and not cursor.at("{"):
            cursor.semicolon()
        else:
            attributes = cursor.block(self._binding)
        return BundleDeclaration(source, kind, kind_span, predicate, tuple(attributes))

    def _predicate(self) -> syntax.Predicate:
        cursor, help = self._cursor, "a filter is written `where (s, d) => condition`"
        opening = cursor.expect("(", help)
        source = cursor.name("a name for the source's index")
        cursor.expect(",", help)
        destination = cursor.name("a name for the destination's index")
        cursor.expect(")", help)
        cursor.expect("=>", help)
        condition = parse_expression(cursor)
        return syntax.Predicate(source, destination, condition, cursor.span_from(opening.span))

    def _share(self) -> None:
        cursor = self._cursor
        cursor.expect("{")
        items = [self._share_item()]
        cursor.expect(",", "`share` takes two or more items, with commas between them")
        items.append(self._share_item())
        while not cursor.take("}"):
            if not cursor.take(","):
                cursor.expected("`,` or `}`")
            items.append(self._share_item())
        self._tree.shares.append(tuple(items))

    def _share_item(self) -> syntax.ShareItem:
        cursor, start = self._cursor, self._cursor.token.span
        if cursor.take("1"):
            cursor.expect("=>")
            return syntax.ShareItem("biases", cursor.name("a layer's name"), None, cursor.span_from(start))
        first = cursor.name("a layer's name or `1`")
        if cursor.take("=>"):
            return syntax.ShareItem("bundle", cursor.name("a layer's name"), first, cursor.span_from(start))
        return syntax.ShareItem("layer", first, None, start)
