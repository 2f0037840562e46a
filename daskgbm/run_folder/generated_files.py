"""Telling the report and the configuration that a run wrote from a user's files of the same names."""

import yaml

_NOTE = "# Not in this file, since only Python can give it: "


def is_generated_report(content: bytes) -> bool:
    return content.lstrip().startswith(b"<!doctype html>") and b"<title>daskgbm: " in content


def is_generated_configuration(content: bytes) -> bool:
    """Return whether the file has the keys that every run writes, in the exact layout in which a run writes them."""
    try:
        text = "".join(line for line in content.decode().splitlines(keepends=True) if not line.startswith(_NOTE))
        options = yaml.safe_load(text)
    except (ValueError, yaml.YAMLError):
        return False
    if not isinstance(options, dict) or not {"rounds", "tier", "device"} <= options.keys():
        return False
    return yaml.safe_dump(options, sort_keys=False, allow_unicode=True) == text
