"""Checking and converting the kinds of argument that several public functions take."""

from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import yaml

from daskgbm.errors import InputError

DEVICES = ("auto", "cpu", "cuda")


def require_known_device(device: object) -> None:
    if device not in DEVICES:
        raise InputError(f"Unknown device {device!r}: use auto, cpu or cuda.")


def require_positive_int(number: Any, description: str) -> int:
    """Return the number as an ``int``. ``description`` begins the error's sentence if it is not positive and whole."""
    if not isinstance(number, Integral) or number < 1:
        raise InputError(f"{description} must be a whole number of 1 or more, not {number!r}.")
    return int(number)


def plain_value(value: Any) -> Any:
    """Return the value with Python's own numbers, text and lists in place of NumPy's and pandas's, however nested."""
    if isinstance(value, Mapping):
        return {plain_value(key): plain_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = map(plain_value, value)
        return tuple(items) if isinstance(value, tuple) else list(items)
    return plain_value(value.tolist()) if hasattr(value, "tolist") else value


def read_mapping(path: Path, *, as_text: bool = False) -> dict[str, Any]:
    """Read a YAML or JSON file of names and values. With ``as_text``, every value stays text, as on a command line."""
    try:
        content = yaml.load(path.read_bytes(), yaml.BaseLoader if as_text else yaml.SafeLoader) or {}
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must map names to values, as YAML or JSON.")
    return {str(name): value for name, value in content.items()}
