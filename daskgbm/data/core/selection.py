"""Which rows of a table a dataset takes."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Expression:
    """An operation on other terms, or else a ``column`` or a ``literal`` with its `value`."""

    operation: str
    operands: tuple["Expression", ...] = ()
    value: Any = None

    @property
    def columns(self) -> list[str]:
        own = [self.value] if self.operation == "column" else []
        return list(dict.fromkeys([*own, *(name for operand in self.operands for name in operand.columns)]))


@dataclass(frozen=True)
class Condition:
    #: As the user wrote it.
    text: str
    term: Expression = field(compare=False)


@dataclass(frozen=True)
class Holdout:
    fraction: float
    #: Rows with one value in this column stay together.
    group: str | None
    seed: int
    #: Whether these are the held-out rows, or all the others.
    held: bool


@dataclass(frozen=True)
class Selection:
    where: Condition | None = None
    #: Rows of which this is true belong to another dataset. Those for which it is null stay.
    exclude_where: Condition | None = None
    holdout: Holdout | None = None
    limit: int | None = None

    @property
    def term(self) -> Expression | None:
        """Both conditions in one."""
        terms = [self.where.term] if self.where else []
        terms += [Expression("not", (Expression("is_true", (self.exclude_where.term,)),))] if self.exclude_where else []
        return Expression("and", tuple(terms)) if terms else None

    @property
    def columns(self) -> list[str]:
        group = [self.holdout.group] if self.holdout and self.holdout.group else []
        return list(dict.fromkeys([*(self.term.columns if self.term else ()), *group]))

    @property
    def is_whole(self) -> bool:
        return self == Selection()

    def no_rows(self, where: str) -> str:
        """The message if it leaves nothing of the table at ``where``."""
        demands = [f"matches the condition {self.where.text}"] if self.where else []
        demands += [f"is left for training by the condition {self.exclude_where.text}"] if self.exclude_where else []
        if own := self.holdout:
            by = f" of the values of {own.group!r}" if own.group else ""
            demands.append(
                f"is {'held out' if own.held else 'left for training'} by a fraction of {own.fraction:g}{by}"
            )
        if self.limit is None:
            return f"No row of {where} {' and '.join(demands)}."
        return (
            f"No row of {where} {' and '.join(demands or ['is left'])}, among the {self.limit:,} or so that "
            "--limit-rows takes. Raise it, or leave it out."
        )
