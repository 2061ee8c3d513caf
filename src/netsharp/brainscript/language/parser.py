"""The parser, which builds a syntax tree from tokens by precedence climbing."""

from typing import NoReturn

from netsharp.brainscript.language import syntax as s
from netsharp.brainscript.language.lexer import Token
from netsharp.brainscript.limits import MAX_NESTING
from netsharp.brainscript.places import Place, fail
from netsharp.frontends.diagnostics import Code
from netsharp.wording import shortened

_LEVELS = ["=>", ":", ">> <<", "||", "&&", "== != < <= > >=", "+ - with", "* / .* ** %"]
_BINDING = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_CLOSERS = {"(": ")", "{": "}", "[": "]"}


def parse(tokens: list[Token]) -> s.Expression:
    parser = _Parser(tokens)
    expression = parser.expression()
    parser.expect("end", "the end of the network")
    return expression


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens, self._position, self._depth = tokens, 0, 0

    @property
    def _next(self) -> Token:
        return self._tokens[self._position]

    def _take(self) -> Token:
        token = self._next
        self._position += token.kind != "end"
        return token

    def _accept(self, kind: str) -> bool:
        return self._next.kind == kind and bool(self._take())

    def expect(self, kind: str, wanted: str = "", help: str | None = None) -> Token:
        if self._next.kind != kind:
            self._refuse(wanted or f"`{kind}`", help)
        return self._take()

    def _refuse(self, wanted: str, help: str | None = None) -> NoReturn:
        token = self._next
        found = {"end": "the end", "string": "a string"}.get(token.kind, f"`{shortened(token.text)}`")
        fail(Code.SYNTAX, f"expected {wanted}, found {found}", token.place, help)

    def _since(self, start: Place) -> Place:
        return start.through(self._tokens[self._position - 1].place)

    def expression(self, level: int = 0) -> s.Expression:
        """Parse an expression, taking the operators that bind at least as tightly as `level`."""
        self._depth += 1
        if self._depth > MAX_NESTING:
            fail(
                Code.LIMIT, f"this expression nests deeper than the limit of {MAX_NESTING}", self._next.place
            )
        start = self._next.place
        left = self._postfixed(self._operand(), start)
        while (binding := _BINDING.get(operator := self._next.kind, -1)) >= level:
            self._take()
            if operator == "=>":
                if not isinstance(left, s.Name):
                    fail(
                        Code.SYNTAX,
                        "only one name can stand before `=>`",
                        left.place,
                        "put `(x => ...)` in brackets",
                    )
                body = self.expression()
                left = s.Lambda(self._since(start), "", [left.name], {}, body)
            elif operator == ":":
                items = [left, self.expression(binding + 1)]
                while self._accept(":"):
                    items.append(self.expression(binding + 1))
                left = s.ArrayOf(self._since(start), items)
            else:
                right = self.expression(binding + 1)
                left = s.Binary(self._since(start), operator, left, right)
        self._depth -= 1
        return left

    def _operand(self) -> s.Expression:
        token = self._next
        start = token.place
        if token.kind not in _OPERAND_STARTS:
            self._refuse("a value")
        self._take()
        match token.kind:
            case "number":
                return s.Literal(start, float(token.text))
            case "string":
                return s.Literal(start, token.text)
            case "true" | "false":
                return s.Literal(start, token.kind == "true")
            case "name":
                return s.Name(start, token.text)
            case "(":
                inner = self.expression()
                self.expect(
                    ")", "an operator or `)`", "put `:` between items" if self._next.kind == "," else None
                )
                return inner
            case "{" | "[":
                return self._record(token)
            case "[|":
                items = [] if self._next.kind == "|]" else [self.expression()]
                self.expect("|]")
                return s.ArrayOf(self._since(start), items)
            case "if":
                condition = self.expression()
                self.expect("then")
                then = self.expression()
                self.expect("else")
                return s.Conditional(start, condition, then, self.expression())
            case "array":
                self.expect("[")
                first, last = self._range()
                self.expect("(")
                function, _ = self.expression(), self.expect(")")
                return s.Comprehension(self._since(start), first, last, function)
            case "new":
                kind = self.expect("name", "a type's name")
                if kind.text != "ComputationNetwork":
                    help = "use the library's functions"
                    fail(Code.UNSUPPORTED, f"`new {shortened(kind.text)}` is not supported", kind.place, help)
                return self.expression(len(_LEVELS))
        operand = self.expression(len(_LEVELS))
        return s.Unary(self._since(start), token.kind, operand)

    def _postfixed(self, value: s.Expression, start: Place) -> s.Expression:
        while self._next.kind in (".", *_CLOSERS):
            opener = self._take().kind
            if opener == ".":
                name = self.expect("name", "a member's name")
                value = s.Member(self._since(start), value, name.text, name.place)
            elif opener == "[":
                index, _ = self.expression(), self.expect("]")
                value = s.Index(self._since(start), value, index)
            else:
                positional, named = self._arguments(_CLOSERS[opener])
                value = s.Call(self._since(start), value, positional, named)
        return value

    def _arguments(self, closer: str) -> tuple[list[s.Expression], dict[str, tuple[Place, s.Expression]]]:
        positional: list[s.Expression] = []
        named: dict[str, tuple[Place, s.Expression]] = {}
        while not self._accept(closer):
            if positional or named:
                self.expect(",", f"`,` or `{closer}`", "put `,` between arguments, and `:` between layers")
            if self._next.kind == "name" and self._tokens[self._position + 1].kind == "=":
                name, _ = self._take(), self._take()
                if name.text in named:
                    fail(Code.DUPLICATE, f"`{shortened(name.text)}` is given twice", name.place, "remove one")
                named[name.text] = name.place, self.expression()
            else:
                positional.append(self.expression())
        return positional, named

    def _range(self) -> tuple[s.Expression, s.Expression]:
        first, _, last, _ = self.expression(), self.expect(".."), self.expression(), self.expect("]")
        return first, last

    def _record(self, opener: Token) -> s.RecordOf:
        closer = _CLOSERS[opener.kind]
        members: dict[str, s.Expression] = {}
        places: dict[str, Place] = {}
        while not self._accept(closer):
            if self._accept(";"):
                continue
            name = self.expect("name", f"a member's name or `{closer}`")
            if earlier := places.get(name.text):
                message, notes = f"`{shortened(name.text)}` is defined twice", [f"the first is at {earlier}"]
                fail(
                    Code.DUPLICATE, message, name.place, "a value never changes, so give it a new name", notes
                )
            members[name.text], places[name.text] = self._definition(name), name.place
            if self._next.kind not in (";", closer) and not self._next.starts_line:
                self._refuse("an operator or the member's end", "put `;` or a line end between members")
        return s.RecordOf(self._since(opener.place), members)

    def _definition(self, name: Token) -> s.Expression:
        if self._accept("["):
            index = self.expect("name")
            self.expect(":")
            first, last = self._range()
            self.expect("=")
            function = s.Lambda(name.place, name.text, [index.text], {}, self.expression())
            return s.Comprehension(name.place, first, last, function)
        if self._next.kind not in ("(", "{"):
            self.expect("=", f"`=` after `{shortened(name.text)}`")
            return self.expression()
        positional, named = self._arguments(_CLOSERS[self._take().kind])
        self.expect("=", "`=` and the function's value", "to call a function, give its result a name")
        names = dict.fromkeys(named)
        for parameter in positional:
            if not isinstance(parameter, s.Name):
                fail(Code.SYNTAX, "a parameter must be a name, or `name = default`", parameter.place)
            if parameter.name in names:
                fail(
                    Code.DUPLICATE, f"two parameters are named `{shortened(parameter.name)}`", parameter.place
                )
            names[parameter.name] = None
        defaults = {key: value for key, (_, value) in named.items()}
        return s.Lambda(name.place, name.text, list(names)[len(named) :], defaults, self.expression())


_OPERAND_STARTS = {"number", "string", "name", "true", "false", "if", "array", "new", "[|", *"({[+-!"}
