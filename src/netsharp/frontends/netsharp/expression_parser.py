"""Tokens to expressions."""

from dataclasses import replace

from netsharp.frontends.codes import Code
from netsharp.frontends.netsharp import syntax
from netsharp.frontends.netsharp.cursor import Cursor
from netsharp.frontends.netsharp.limits import MAX_NESTING
from netsharp.frontends.netsharp.syntax import Expression

_SYNONYMS = {"or": "||", "and": "&&", "not": "!", "=": "==", "<>": "!="}
_COMPARISON_FAMILIES = ({"<", "<="}, {">", ">="}, {"=="}, {"!="})
_COMPARISONS = set().union(*_COMPARISON_FAMILIES)
_LEVELS = ({"||"}, {"&&"}, _COMPARISONS, {"+", "-"}, {"*", "/", "%"})  # the loosest first
_LEVEL_OF = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}


def parse_expression(cursor: Cursor, depth: int = 0) -> Expression:
    condition = _binary(cursor, 0, depth)
    if not cursor.take("?"):
        return condition
    if_true = parse_expression(cursor, depth + 1)
    cursor.expect(":")
    if_false = parse_expression(cursor, depth + 1)
    return syntax.Conditional(cursor.span_from(condition.span), (condition, if_true, if_false))


def parse_primary(cursor: Cursor, depth: int = 0) -> Expression:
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
        inner = parse_expression(cursor, depth + 1)
        cursor.expect(")")
        return inner if isinstance(inner, syntax.Name) else replace(inner, span=cursor.span_from(token.span))
    if cursor.at("auto"):
        cursor.expected("a value", "`auto` stands for a layer's whole size, and takes no brackets")
    name = cursor.name("a value")
    return _call(cursor, name, depth + 1) if cursor.take("(") else name


def _operator(cursor: Cursor) -> str:
    return _SYNONYMS.get(cursor.token.text, cursor.token.text)


def _binary(cursor: Cursor, loosest: int, depth: int) -> Expression:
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


def _check_comparison_chain(cursor: Cursor, first: str, operator: str) -> None:
    if operator in _COMPARISONS and not any({first, operator} <= family for family in _COMPARISON_FAMILIES):
        message = f"`{first}` and `{operator}` cannot be chained"
        cursor.fail(message, cursor.token.span, "join two comparisons with `&&`, or add parentheses")


def _unary(cursor: Cursor, depth: int) -> Expression:
    _check_depth(cursor, depth)
    start = cursor.token.span
    if (operator := _operator(cursor)) in ("-", "!"):
        cursor.advance()
        operand = _unary(cursor, depth + 1)
        return syntax.Prefix(cursor.span_from(start), (operand,), operator)
    base = parse_primary(cursor, depth)
    while cursor.take("["):
        depth += 1
        index = parse_expression(cursor, depth)
        cursor.expect("]")
        base = syntax.Index(cursor.span_from(start), (base, index))
    if not cursor.take("^"):
        return base
    exponent = _unary(cursor, depth + 1)
    return syntax.Chain(cursor.span_from(start), (base, exponent), ("^",))


def _check_depth(cursor: Cursor, depth: int) -> None:
    if depth > MAX_NESTING:
        message = f"this expression is nested deeper than the limit of {MAX_NESTING} levels"
        cursor.report.fatal(Code.LIMIT, message, cursor.token.span, "name its parts with `const`")


def _tuple(cursor: Cursor, depth: int) -> Expression:
    opening = cursor.advance()
    items: list[Expression] = []
    while not (items and cursor.take("]")):
        if cursor.token.kind == "numbers":
            run = cursor.advance()
            items.append(syntax.NumberRun(run.span, run.value))
        else:
            items.append(parse_expression(cursor, depth))
        if not cursor.take(",") and not cursor.at("]"):
            cursor.expected("`,` or `]`")
    return syntax.Tuple(cursor.span_from(opening.span), tuple(items))


def _call(cursor: Cursor, function: syntax.Name, depth: int) -> Expression:
    arguments: list[Expression] = []
    while not cursor.take(")"):
        if arguments and not cursor.take(","):
            cursor.expected("`,` or `)`")
        arguments.append(parse_expression(cursor, depth))
    return syntax.Call(cursor.span_from(function.span), tuple(arguments), function)
