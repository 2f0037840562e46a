"""Learning curves as coordinates from 0 to 100, for a template to draw."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_MOST_POINTS = 400


@dataclass(frozen=True)
class Line:
    name: str
    #: As SVG's ``points``.
    points: str
    #: At the round where the model ends.
    value: float


@dataclass(frozen=True)
class Chart:
    metric: str
    lines: list[Line]
    #: Each tick's place and label.
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    #: Where the model ends, if that is before the last round.
    end: float | None


def learning_curves(history: Mapping[str, Mapping[str, Sequence[float]]], kept: int | None = None) -> list[Chart]:
    """A chart for each metric, with a line for each eval set."""
    metrics = dict.fromkeys(metric for own in history.values() for metric in own)
    return [
        _chart(metric, {name: own[metric] for name, own in history.items() if metric in own}, kept)
        for metric in metrics
    ]


def _chart(metric: str, series: Mapping[str, Sequence[float]], kept: int | None) -> Chart:
    finite = [value for values in series.values() for value in values if math.isfinite(value)] or [0.0]
    rounds, low, high = max(map(len, series.values())), min(finite), max(finite)
    margin = max((high - low) / 20, abs(high) * 1e-6, 1e-12) if high > low else abs(high) / 10 or 1
    low, high, kept = low - margin, high + margin, kept or rounds

    def x(number: float) -> float:
        return round(100 * (number - 1) / (rounds - 1), 2) if rounds > 1 else 50

    def y(value: float) -> float:
        return round(100 * (high - value) / (high - low), 2)

    lines = []
    for name, values in series.items():
        # The last point comes twice, so that a lone one shows as a dot.
        places = [*range(0, len(values), math.ceil(rounds / _MOST_POINTS)), len(values) - 1]
        points = " ".join(f"{x(at + 1)},{y(values[at])}" for at in places if math.isfinite(values[at]))
        lines.append(Line(name, points, values[min(kept, len(values)) - 1]))
    across = [(x(tick), f"{tick:,.0f}") for tick in _ticks(1, rounds, 1)]
    up = [(y(tick), f"{tick:.7g}") for tick in _ticks(low, high, 0)]
    return Chart(metric, lines, across, up, x(kept) if kept < rounds else None)


def _ticks(low: float, high: float, finest: float) -> list[float]:
    rough = max((high - low) / 6, finest)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * unit for factor in (1, 2, 5, 10) if factor * unit >= rough)
    return [number * step for number in range(math.ceil(low / step), math.floor(high / step) + 1)]
