"""A condition in SQL's spelling, as a `Expression`. No SQL engine runs it, and what is not listed here is refused."""

import logging
from typing import Any

from daskgbm.data.core.selection import Condition, Expression
from daskgbm.errors import InputError
from daskgbm.text import excerpt

MOST_CHARACTERS = 200_000
_MOST_DEPTH = 100
#: By the names of sqlglot's nodes.
_BINARY = {
    **{"eq": "equal", "gt": "greater", "gte": "greater_equal", "lt": "less", "lte": "less_equal"},
    **{name: name for name in ("add", "sub", "mul", "div", "mod", "like", "ilike")},
}
_COMPARING = ("eq", "neq", "gt", "gte", "lt", "lte")
_DATE_PARTS = ("year", "quarter", "month", "day", "hour", "minute")
_UNARY = ("not", "neg", "abs", "lower", "upper", *_DATE_PARTS)
_ALLOWED = (
    "It may compare columns and values with =, !=, <, >, IN, BETWEEN, LIKE and IS NULL, joined by AND, OR and NOT."
)


class _Refused(Exception):
    pass


def parse_condition(text: object) -> Condition:
    import sqlglot

    if not isinstance(text, str):
        raise InputError(f"""A condition is text, such as "month >= 11", not this {type(text).__name__}.""")
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"The condition has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
    shown = f"The condition {excerpt(text)}"
    logging.getLogger("sqlglot").addHandler(logging.NullHandler())  # It remarks on statements that it cannot parse.
    try:
        statements = [node for node in sqlglot.parse(text, read="duckdb") if node is not None]
        if len(statements) > 1:
            raise InputError(f"{shown} holds more than a condition. Give only what would follow WHERE.")
        term = _term(statements[0], 0) if statements else Expression("literal")
    except sqlglot.errors.SqlglotError as error:
        near = "".join(f" near {excerpt(own['highlight'])}" for own in getattr(error, "errors", [])[:1])
        raise InputError(
            f"{shown} cannot be read{near}. Give only what would follow WHERE, with 'text' in single quotes and "
            '"odd column names" in double ones.'
        ) from None
    except _Refused as refusal:
        raise InputError(f"{shown} holds more than a condition: {excerpt(str(refusal))}. {_ALLOWED}") from None
    except RecursionError:
        raise InputError(f"{shown} is nested too deeply.") from None
    if not term.columns:
        raise InputError(f"{shown} names no column.")
    return Condition(text.strip(), term)


def _term(node: Any, depth: int) -> Expression:
    if depth > _MOST_DEPTH:
        raise RecursionError

    def applied(operation: str, *operands: Any) -> Expression:
        term = Expression(operation, tuple(_term(operand, depth + 1) for operand in operands))
        return Expression("not", (term,)) if node.args.get("negate") else term

    key = node.key
    if key == "paren":
        return _term(node.this, depth + 1)
    if key == "column":
        return Expression("column", value=".".join(part.name for part in node.parts))
    if key in ("literal", "boolean", "null"):
        return Expression("literal", value=_value(node))
    if key in ("and", "or"):
        return applied(key, *node.flatten())
    if key in _UNARY:
        return applied(key, node.this)
    if key in _COMPARING and any(own.key in _COMPARING for own in node.iter_expressions()):
        raise InputError(
            f"The condition {excerpt(node.sql('duckdb'))} chains comparisons, which SQL would read as comparing true "
            "or false with a value. Use BETWEEN, or join them with AND."
        )
    if key in _BINARY:
        return applied(_BINARY[key], node.this, node.expression)
    if key == "neq":
        return Expression("not", (applied("equal", node.this, node.expression),))
    if key == "between" and not node.args.get("symmetric"):
        low, high = node.args["low"], node.args["high"]
        return Expression("and", (applied("greater_equal", node.this, low), applied("less_equal", node.this, high)))
    if key == "in" and node.expressions:
        return _among(applied("in", node.this, *node.expressions))
    if key == "is" and node.expression.key == "null":
        return applied("is_null", node.this)
    if key == "is" and node.expression.key == "boolean":
        return Expression("is_true", (applied("and" if node.expression.this else "not", node.this),))
    if key == "extract" and node.name.lower() in _DATE_PARTS:
        return applied(node.name.lower(), node.expression)
    if key == "cast" and node.is_type("date", "timestamp", "timestampntz", "timestamptz", "datetime"):
        return applied("date" if node.is_type("date") else "timestamp", node.this)
    raise _Refused(node.sql("duckdb"))


def _value(node: Any) -> Any:
    if node.key != "literal" or node.is_string:
        return node.this
    try:
        return int(node.this) if node.this.isdigit() and int(node.this) < 2**63 else float(node.this)
    except ValueError:
        raise _Refused(node.this) from None


def _among(term: Expression) -> Expression:
    """Literals of one type become a set, so that a long list costs no more than a short one."""
    subject, *options = term.operands
    sets: dict[type, list[Any]] = {}
    others = []
    for option in options:
        if option.operation == "literal" and option.value is not None:
            sets.setdefault(type(option.value), []).append(option.value)
        else:
            others.append(Expression("equal", (subject, option)))
    return Expression("or", (*(Expression("in", (subject,), tuple(values)) for values in sets.values()), *others))
