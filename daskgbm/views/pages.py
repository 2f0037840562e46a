"""Filling in the templates."""

import functools
from typing import Any

import jinja2

from daskgbm.text import format_count, format_size
from daskgbm.views.charts import learning_curves


def render_html(template: str, /, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskgbm.views"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "size": format_size,
        "counted": format_count,
        "duration": format_duration,
        "count": "{:,}".format,
    }
    environment.globals["curves"] = learning_curves
    return environment
