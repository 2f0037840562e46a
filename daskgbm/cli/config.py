"""``--config``: a YAML file that gives a command's options their defaults."""

from pathlib import Path
from typing import Annotated, Any

import typer

from daskgbm.errors import InputError
from daskgbm.text import did_you_mean

_PARAMS = "params"
#: These flags take KEY=VALUE, so in a file they may be mappings.
_PAIRED = ("class_weight", "storage_option")


def booster_params(path: Path) -> dict[str, Any]:
    """XGBoost's parameters: those under ``params``, and those among the options."""
    from daskgbm.arguments import read_mapping
    from daskgbm.xgb.params import KNOWN

    stored = read_mapping(path)
    if not isinstance(nested := stored.get(_PARAMS) or {}, dict):
        raise InputError(f"In {path}, {_PARAMS} must map XGBoost's parameters to their values.")
    return {name: value for name, value in stored.items() if name in KNOWN - {"device"}} | nested


def _apply(context: typer.Context, path: Path | None) -> Path | None:
    if path is None:
        return None
    from daskgbm.arguments import read_mapping

    options = {str(own.name): own for own in context.command.params if own.name != "config"}
    names = {flag.lstrip("-").replace("-", "_"): name for name, own in options.items() for flag in (name, *own.opts)}
    others = _parameter_names() if "param" in options else set()
    # As text, which is what a flag gets: to YAML, the label "no" is false and the column 010 is 8.
    typed, defaults = read_mapping(path), {}
    for key, text in read_mapping(path, as_text=True).items():
        if (name := names.get(key.replace("-", "_"))) is None and key not in others:
            hint = did_you_mean(key, [*names, *others]) or f" XGBoost's parameters go under {_PARAMS}." * bool(others)
            raise InputError(f"{path} has the key {key!r}, which is no option of {context.command_path}.{hint}")
        if name is not None and typed.get(key) is not None:
            defaults[name] = _as_flag(f"In {path}, {key}", options[name], text, typed[key])
    context.default_map = defaults
    return path


def _parameter_names() -> set[str]:
    from daskgbm.startup import import_lean

    import_lean()
    from daskgbm.xgb.params import KNOWN

    return {_PARAMS, *KNOWN}


def _as_flag(place: str, option: Any, text: Any, typed: Any) -> Any:
    import json

    if isinstance(text, dict) and option.name in _PAIRED:
        whole = {str(key): json.dumps(value) for key, value in typed.items() if isinstance(value, dict)}
        text = [f"{key}={whole.get(key, value)}" for key, value in text.items()]
    several, values = option.multiple or option.nargs != 1, text if isinstance(text, list) else [text]
    if not all(isinstance(value, str) for value in values) or (isinstance(text, list) and not several):
        hint = f" XGBoost's parameters go under {_PARAMS}." * (option.name == "param")
        raise InputError(f"{place} takes {'a value or a list of them' if several else 'one value'}.{hint}")
    return values if several else text


Config = Annotated[
    Path | None,
    typer.Option(help="Any of these options, as YAML. Flags win.", metavar="FILE", callback=_apply, is_eager=True),
]
