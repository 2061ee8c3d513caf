"""The parser, which turns tokens into a syntax tree by recursive descent.

A generated parser (Lark's LALR) was measured at 0.1 s to import and build, and 35 microseconds for each
number of a tuple. It also could not resume after an error at the item that the author meant next.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn, TypeVar

from msgspec.structs import replace

from netsharp.frontends.diagnostics import Code, Report, Span, did_you_mean, listed
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.lexer import (
    CODE_PATTERN,
    DECLARATION_KEYWORDS,
    LOST_LINE_BREAK,
    Token,
    find_in_comments,
    tokenise,
)
from netsharp.frontends.netsharp.limits import MAX_NESTING
from netsharp.frontends.netsharp.syntax import (
    BUNDLE_ATTRIBUTES,
    Binding,
    BundleDeclaration,
    Expression,
    Name,
    Role,
)
from netsharp.graph import ACTIVATIONS
from netsharp.wording import shortened

Item = TypeVar("Item")

_ROLES: dict[str, Role] = {"input": "input", "hidden": "hidden", "output": "output"}
_KINDS_BY_FIRST_WORD = {kind.split()[0]: kind for kind in BUNDLE_ATTRIBUTES}
_MISPLACED = {
    "from": "a layer with several bundles puts them in braces: `{ from A all; from B all; }`",
    "param": "`param`, a value supplied by the host program, is not supported; use `const`",
}

_SYNONYMS = {"or": "||", "and": "&&", "not": "!", "=": "==", "<>": "!="}
_COMPARISON_FAMILIES = ({"<", "<="}, {">", ">="}, {"=="}, {"!="})
_COMPARISONS = set().union(*_COMPARISON_FAMILIES)
_LEVELS = ({"||"}, {"&&"}, _COMPARISONS, {"+", "-"}, {"*", "/", "%"})  # the loosest first
_LEVEL_OF = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}


def parse_declarations(report: Report) -> syntax.Declarations:
    """Returns every declaration that can be read, and reports the others."""
    return _Parser(_Cursor(report)).run()


class _ParseError(Exception):
    """The construct being parsed has an error, which has been reported."""


class _Cursor:
    """The parser's place among the tokens. It reports syntax errors and recovers from them."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self._tokens, self.comments = tokenise(report)
        self._position = 0
        self._declaration_start = 0
        self.unread_words: set[str] = set()
        self.failures = 0
        self._failures_before_declaration = 0

    @property
    def token(self) -> Token:
        return self._tokens[self._position]

    @property
    def previous(self) -> Token:
        return self._tokens[max(0, self._position - 1)]

    @property
    def following(self) -> Token:
        return self._tokens[min(self._position + 1, len(self._tokens) - 1)]

    def advance(self) -> Token:
        token = self.token
        self._position += token.kind != "end"
        return token

    def at(self, *texts: str) -> bool:
        return self.token.text in texts

    def take(self, text: str) -> Token | None:
        return self.advance() if self.token.text == text else None

    def expect(self, text: str, help: str | None = None) -> Token:
        return self.take(text) or self.expected(f"`{text}`", help, spellings=[text])

    def span_from(self, first: Span) -> Span:
        return first.through(self.previous.span)

    def name(self, what: str) -> Name:
        token = self.token
        if token.kind == "keyword" and not self._starts_line():
            self.expected(what, f"`{token.text}` is a keyword; as a name it is written `@{token.text}`")
        if token.kind != "name":
            self.expected(what)
        return Name(self.advance().span, token.value)

    def semicolon(self) -> None:
        """Expects `;`. Where it was plainly forgotten, this reports it and reads on."""
        if self.take(";"):
            return
        starts_item = self.token.kind == "name" and self._starts_line()
        if not (starts_item or self.at("}", "from", *DECLARATION_KEYWORDS) or self.token.kind == "end"):
            self.expected("`;`")
        end = self.previous.span.end
        self._report_syntax(f"expected `;` after `{shortened(self.previous.text)}`", Span(end, end))

    def expected(self, what: str, help: str | None = None, spellings: Sequence[str] = ()) -> NoReturn:
        token = self.token
        if token.kind == "invalid":
            message, advice = token.value
            self.report.error(Code.BAD_TEXT, message, token.span, advice)
            raise _ParseError
        found = "the end of the script" if token.kind == "end" else f"`{shortened(token.text)}`"
        suggestion = did_you_mean(token.text, spellings) if token.kind == "name" else None
        self.fail(f"expected {what}, found {found}", token.span, suggestion or help)

    def fail(self, message: str, span: Span, help: str | None = None) -> NoReturn:
        self._report_syntax(message, span, help)
        raise _ParseError

    def declaration(self, parse: Callable[[], None]) -> None:
        """Parses one declaration, and after an error skips to the next."""
        start = self._declaration_start = self._position
        self._failures_before_declaration = self.failures
        try:
            parse()
        except _ParseError:
            self.failures += 1
            self._position = max(self._position, start + 1)
        if self._declaration_failed():
            while not self._at_next_declaration():
                self.advance()
            words = self._tokens[start : self._position]
            self.unread_words.update(word.value if word.kind == "name" else word.text for word in words)

    def block(self, parse_item: Callable[[], Item]) -> list[Item]:
        """Parses `{ item item ... }`, and after an error skips to the next item."""
        opening = self.expect("{")
        items = []
        while not self.take("}"):
            if self._at_next_declaration():
                if self._declaration_failed():
                    raise _ParseError  # skipping the earlier error may have taken the `}` along
                line = self.report.source.line_of(opening.span)
                self.expected("`}`", f"the `{{` on line {line} is never closed")
            if self.take(";"):
                continue
            try:
                items.append(parse_item())
            except _ParseError:
                self.failures += 1
                self._skip_item()
        return items

    def _skip_item(self) -> None:
        depth = 0
        while not self._at_next_declaration() and not (depth == 0 and self.at("}")):
            text = self.advance().text
            depth += (text == "{") - (text == "}")
            if depth == 0 and text in (";", "}"):
                return

    def _declaration_failed(self) -> bool:
        return self.failures > self._failures_before_declaration

    def _at_next_declaration(self) -> bool:
        """Whether a declaration starts here. A keyword within a statement is more likely a misused name."""
        if self.at(*DECLARATION_KEYWORDS):
            return self.previous.text in (";", "}") or self._starts_line()
        return self.token.kind == "end"

    def _starts_line(self) -> bool:
        return self.report.source.text.find("\n", self.previous.span.end, self.token.span.start) >= 0

    def _report_syntax(self, message: str, span: Span, help: str | None = None) -> None:
        source = self.report.source
        start = self._tokens[self._declaration_start - 1].span.end if self._declaration_start else 0
        end = len(source.text) if self.token.kind == "end" else self.token.span.start
        nearby = (comment for comment in self.comments if start <= comment.start < end)
        notes = []
        if found := find_in_comments(source, nearby, CODE_PATTERN):
            notes.append(f"the `//` comment on line {source.line_of(found[0])} has code inside it")
            notes.append(LOST_LINE_BREAK)
        self.report.error(Code.SYNTAX, message, span, help, notes)


class _Parser:
    """The grammar of declarations. That of expressions is in the functions below it."""

    def __init__(self, cursor: _Cursor) -> None:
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
        value = _expression(self._cursor)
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
            return _primary(cursor)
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
        condition = _expression(cursor)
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


def _expression(cursor: _Cursor, depth: int = 0) -> Expression:
    condition = _binary(cursor, 0, depth)
    if not cursor.take("?"):
        return condition
    if_true = _expression(cursor, depth + 1)
    cursor.expect(":")
    if_false = _expression(cursor, depth + 1)
    return syntax.Conditional(cursor.span_from(condition.span), (condition, if_true, if_false))


def _primary(cursor: _Cursor, depth: int = 0) -> Expression:
    token = cursor.token
    if token.kind == "number":
        return syntax.Scalar(cursor.advance().span, token.value)
    if token.kind == "string":
        return syntax.String(cursor.advance().span, token.value)
    if cursor.at("true", "false"):
        return syntax.Scalar(cursor.advance().span, token.text == "true")
    if cursor.at("["):
        return _tuple(cursor, depth + 1)
    if cursor.take("("):
        inner = _expression(cursor, depth + 1)
        cursor.expect(")")
        return inner if isinstance(inner, syntax.Name) else replace(inner, span=cursor.span_from(token.span))
    if cursor.at("auto"):
        cursor.expected("a value", "`auto` stands for a layer's whole size, and takes no brackets")
    name = cursor.name("a value")
    return _call(cursor, name, depth + 1) if cursor.take("(") else name


def _operator(cursor: _Cursor) -> str:
    return _SYNONYMS.get(cursor.token.text, cursor.token.text)


def _binary(cursor: _Cursor, loosest: int, depth: int) -> Expression:
    """Parses operators that bind at least as tightly as the level `loosest`, by precedence climbing."""
    left = _unary(cursor, depth)
    while (level := _LEVEL_OF.get(_operator(cursor), -1)) >= loosest:
        operands, operators = [left], []
        while (operator := _operator(cursor)) in _LEVELS[level]:
            operators.append(operator)
            _check_comparison_chain(cursor, operators[0], operator)
            cursor.advance()
            operands.append(_binary(cursor, level + 1, depth))
        left = syntax.Chain(cursor.span_from(left.span), tuple(operands), tuple(operators))
    return left


def _check_comparison_chain(cursor: _Cursor, first: str, operator: str) -> None:
    if operator in _COMPARISONS and not any({first, operator} <= family for family in _COMPARISON_FAMILIES):
        message = f"`{first}` and `{operator}` cannot be chained"
        cursor.fail(message, cursor.token.span, "join two comparisons with `&&`, or add parentheses")


def _unary(cursor: _Cursor, depth: int) -> Expression:
    _check_depth(cursor, depth)
    start = cursor.token.span
    if (operator := _operator(cursor)) in ("-", "!"):
        cursor.advance()
        operand = _unary(cursor, depth + 1)
        return syntax.Prefix(cursor.span_from(start), (operand,), operator)
    base = _primary(cursor, depth)
    while cursor.take("["):
        depth += 1
        index = _expression(cursor, depth)
        cursor.expect("]")
        base = syntax.Index(cursor.span_from(start), (base, index))
    if not cursor.take("^"):
        return base
    exponent = _unary(cursor, depth + 1)
    return syntax.Chain(cursor.span_from(start), (base, exponent), ("^",))


def _check_depth(cursor: _Cursor, depth: int) -> None:
    if depth > MAX_NESTING:
        message = f"this expression is nested deeper than the limit of {MAX_NESTING} levels"
        cursor.report.fatal(Code.LIMIT, message, cursor.token.span, "name its parts with `const`")


def _tuple(cursor: _Cursor, depth: int) -> Expression:
    opening = cursor.advance()
    items: list[Expression] = []
    while not (items and cursor.take("]")):
        if cursor.token.kind == "numbers":
            run = cursor.advance()
            items.append(syntax.NumberRun(run.span, run.value))
        else:
            items.append(_expression(cursor, depth))
        if not cursor.take(",") and not cursor.at("]"):
            cursor.expected("`,` or `]`")
    return syntax.Tuple(cursor.span_from(opening.span), tuple(items))


def _call(cursor: _Cursor, function: syntax.Name, depth: int) -> Expression:
    arguments: list[Expression] = []
    while not cursor.take(")"):
        if arguments and not cursor.take(","):
            cursor.expected("`,` or `)`")
        arguments.append(_expression(cursor, depth))
    return syntax.Call(cursor.span_from(function.span), tuple(arguments), function)
