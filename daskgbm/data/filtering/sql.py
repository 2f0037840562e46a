"""Parsing a SQL condition into an `Expression`.

sqlglot only parses the text, and no SQL engine runs it. Any syntax that this module does not translate is refused.
"""

import logging
from typing import Any

from daskgbm.data.core.selection import Condition, Expression
from daskgbm.data.filtering.expressions import DATE_PARTS
from daskgbm.errors import InputError
from daskgbm.text import excerpt

_MAX_CHARACTERS = 200_000
_MAX_DEPTH = 100

#: The operation of an `Expression` for the key of each binary node of sqlglot.
_BINARY_OPERATIONS = {
    "eq": "equal",
    "gt": "greater",
    "gte": "greater_equal",
    "lt": "less",
    "lte": "less_equal",
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "div": "div",
    "mod": "mod",
    "like": "like",
    "ilike": "ilike",
}
#: For these nodes, the key is also the name of the operation.
_UNARY_KEYS = ("not", "neg", "abs", "lower", "upper", *DATE_PARTS)
_COMPARISON_KEYS = ("eq", "neq", "gt", "gte", "lt", "lte")
_SUPPORTED_SYNTAX = (
    "It may compare columns and values with =, !=, <, >, IN, BETWEEN, LIKE and IS NULL, joined by AND, OR and NOT."
)


class _UnsupportedSyntax(Exception):
    """A part of the condition cannot be translated. The message is the SQL of that part."""


def parse_condition(text: object) -> Condition:
    """Parse the text that would follow WHERE. Raise `InputError` unless it is one supported condition on columns."""
    import sqlglot

    if not isinstance(text, str):
        raise InputError(f"""A condition is text, such as "month >= 11", not this {type(text).__name__}.""")
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"The condition has {len(text):,} characters, and the limit is {_MAX_CHARACTERS:,}.")

    subject = f"The condition {excerpt(text)}"
    # Without a handler, sqlglot would print a warning about each statement that it cannot parse.
    logging.getLogger("sqlglot").addHandler(logging.NullHandler())
    try:
        statements = [node for node in sqlglot.parse(text, read="duckdb") if node is not None]
        if len(statements) > 1:
            raise InputError(f"{subject} holds more than a condition. Give only what would follow WHERE.")
        expression = _translate_node(statements[0], depth=0) if statements else Expression("literal")
    except sqlglot.errors.SqlglotError as error:
        details = getattr(error, "errors", [])
        location = f" near {excerpt(details[0]['highlight'])}" if details else ""
        raise InputError(
            f"{subject} cannot be read{location}. Give only what would follow WHERE, with 'text' in single quotes and "
            '"odd column names" in double ones.'
        ) from None
    except _UnsupportedSyntax as error:
        raise InputError(f"{subject} holds more than a condition: {excerpt(str(error))}. {_SUPPORTED_SYNTAX}") from None
    except RecursionError:
        raise InputError(f"{subject} is nested too deeply.") from None

    if not expression.columns:
        raise InputError(f"{subject} names no column.")
    return Condition(text.strip(), expression)


def _translate_node(node: Any, depth: int) -> Expression:
    """Translate a node of sqlglot's syntax tree. A node's first operand is ``this``, and its second ``expression``."""
    if depth > _MAX_DEPTH:
        raise RecursionError

    def build(operation: str, *operand_nodes: Any) -> Expression:
        expression = Expression(operation, tuple(_translate_node(operand, depth + 1) for operand in operand_nodes))
        # sqlglot records some negations, such as that of NOT LIKE, as a flag on the node.
        return Expression("not", (expression,)) if node.args.get("negate") else expression

    key = node.key
    if key == "paren":
        return _translate_node(node.this, depth + 1)
    if key == "column":
        return Expression("column", value=".".join(part.name for part in node.parts))
    if key in ("literal", "boolean", "null"):
        return Expression("literal", value=_parse_literal(node))

    if key in ("and", "or"):
        return build(key, *node.flatten())
    if key in _UNARY_KEYS:
        return build(key, node.this)
    if key in _COMPARISON_KEYS:
        _refuse_chained_comparison(node)
    if key in _BINARY_OPERATIONS:
        return build(_BINARY_OPERATIONS[key], node.this, node.expression)
    if key == "neq":
        return Expression("not", (build("equal", node.this, node.expression),))

    if key == "between" and not node.args.get("symmetric"):
        at_least = build("greater_equal", node.this, node.args["low"])
        at_most = build("less_equal", node.this, node.args["high"])
        return Expression("and", (at_least, at_most))
    if key == "in" and node.expressions:
        return _group_in_list(build("in", node.this, *node.expressions))
    if key == "is" and node.expression.key == "null":
        return build("is_null", node.this)
    if key == "is" and node.expression.key == "boolean":
        # An ``and`` of a single operand is that operand, checked to be true, false or null.
        return Expression("is_true", (build("and" if node.expression.this else "not", node.this),))

    if key == "extract" and node.name.lower() in DATE_PARTS:
        return build(node.name.lower(), node.expression)
    if key == "cast" and node.is_type("date", "timestamp", "timestampntz", "timestamptz", "datetime"):
        return build("date" if node.is_type("date") else "timestamp", node.this)
    raise _UnsupportedSyntax(node.sql("duckdb"))


def _refuse_chained_comparison(node: Any) -> None:
    """Refuse a comparison such as ``3 <= month <= 5``, which does not mean in SQL what it means in Python."""
    if any(operand.key in _COMPARISON_KEYS for operand in node.iter_expressions()):
        raise InputError(
            f"The condition {excerpt(node.sql('duckdb'))} chains comparisons, which SQL would read as comparing true "
            "or false with a value. Use BETWEEN, or join them with AND."
        )


def _parse_literal(node: Any) -> Any:
    """Return a literal's Python value. A number is an integer if it is written as one and fits in int64."""
    if node.key != "literal" or node.is_string:
        return node.this
    digits = node.this
    try:
        return int(digits) if digits.isdigit() and int(digits) < 2**63 else float(digits)
    except ValueError:
        raise _UnsupportedSyntax(digits) from None


def _group_in_list(in_list: Expression) -> Expression:
    """Rewrite ``IN`` as an ``or`` of one set lookup for each type of literal, and one equality for each other item.

    A long list of literals then costs no more than a short list.
    """
    subject, *items = in_list.operands
    literals_by_type: dict[type, list[Any]] = {}
    equalities = []
    for item in items:
        if item.operation == "literal" and item.value is not None:
            literals_by_type.setdefault(type(item.value), []).append(item.value)
        else:
            equalities.append(Expression("equal", (subject, item)))
    lookups = [Expression("in", (subject,), tuple(literals)) for literals in literals_by_type.values()]
    return Expression("or", (*lookups, *equalities))
