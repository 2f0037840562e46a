"""The ``--config`` option: a YAML file that gives a command's options their defaults.

Imports are inside the functions, so that ``--help`` stays fast.
"""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from daskgbm.errors import InputError
from daskgbm.text import did_you_mean

_PARAMS_KEY = "params"
_PARAMS_HINT = f" XGBoost's parameters go under {_PARAMS_KEY}."
#: These options take KEY=VALUE on the command line, so in a file they may be mappings.
_KEY_VALUE_OPTIONS = ("class_weight", "storage_option")


def booster_params(path: Path) -> dict[str, Any]:
    """Return the file's XGBoost parameters. They may stand among the options, but those under ``params`` win."""
    from daskgbm.arguments import read_mapping
    from daskgbm.xgb.params import KNOWN

    config = read_mapping(path)
    nested_params = config.get(_PARAMS_KEY) or {}
    if not isinstance(nested_params, dict):
        raise InputError(f"In {path}, {_PARAMS_KEY} must map XGBoost's parameters to their values.")

    # At the top level, "device" is the command's own option.
    top_level_params = {name: value for name, value in config.items() if name in KNOWN and name != "device"}
    return top_level_params | nested_params


def _set_defaults_from_file(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's values the defaults of the command's options. Typer calls this before it parses the others."""
    if path is None:
        return None
    from daskgbm.arguments import read_mapping

    options_by_key = _index_options(context.command)
    takes_params = any(option.name == "param" for option in context.command.params)
    param_keys = _list_param_keys() if takes_params else set()
    # One file can serve both commands, so quantize skips the options that only train has.
    skipped_keys = set()
    if context.command.name == "quantize":
        commands: Any = context.find_root().command
        skipped_keys = _index_options(commands.commands["train"]).keys() - options_by_key.keys()

    # The options get text, as they do from flags. YAML would read the label "no" as false and the column 010 as 8.
    parsed_values = read_mapping(path)
    text_values = read_mapping(path, as_text=True)

    defaults = {}
    for key, text in text_values.items():
        option = options_by_key.get(key.replace("-", "_"))
        if option is None and key not in param_keys and key.replace("-", "_") not in skipped_keys:
            hint = did_you_mean(key, [*options_by_key, *param_keys])
            if not hint and takes_params:
                hint = _PARAMS_HINT
            raise InputError(f"{path} has the key {key!r}, which is no option of {context.command_path}.{hint}")
        if option is not None and parsed_values.get(key) is not None:
            defaults[option.name] = _convert_to_flag_value(option, text, parsed_values[key], f"In {path}, {key}")

    context.default_map = defaults
    return path


def _index_options(command: Any) -> dict[str, Any]:
    """Return the command's options by each key that a file may use for them, with underscores for dashes."""
    options_by_key = {}
    for option in command.params:
        if option.name != "config":
            for spelling in (str(option.name), *option.opts):
                options_by_key[spelling.lstrip("-").replace("-", "_")] = option
    return options_by_key


def _list_param_keys() -> set[str]:
    """Return the top-level keys that `booster_params` reads."""
    from daskgbm.startup import import_lean

    import_lean()  # This must come before anything else imports XGBoost.
    from daskgbm.xgb.params import KNOWN

    return {_PARAMS_KEY, *KNOWN}


def _convert_to_flag_value(option: Any, text: Any, parsed: Any, error_prefix: str) -> Any:
    """Return a value of the file as the command line would give it: a string, or a list of strings.

    ``text`` is the value with every scalar left as text, and ``parsed`` is the same value as YAML reads it.
    """
    if isinstance(text, dict) and option.name in _KEY_VALUE_OPTIONS:
        nested_as_json = {str(key): json.dumps(value) for key, value in parsed.items() if isinstance(value, dict)}
        text = [f"{key}={nested_as_json.get(key, value)}" for key, value in text.items()]

    takes_list = option.multiple or option.nargs != 1
    values = text if isinstance(text, list) else [text]
    if not all(isinstance(value, str) for value in values) or (isinstance(text, list) and not takes_list):
        expected = "a value or a list of them" if takes_list else "one value"
        hint = _PARAMS_HINT if option.name == "param" else ""
        raise InputError(f"{error_prefix} takes {expected}.{hint}")
    return values if takes_list else text


Config = Annotated[
    Path | None,
    typer.Option(
        help="Any of these options, as YAML. Flags win.",
        metavar="FILE",
        callback=_set_defaults_from_file,
        is_eager=True,
    ),
]
