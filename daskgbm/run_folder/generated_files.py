"""Recognizing the report and the configuration that a run wrote, so that a user's files of the same names are kept."""

import yaml

#: The start of the only kind of comment that a run puts in run.yaml. Released run folders hold this exact text.
_GENERATED_COMMENT = "# Not in this file, since only Python can give it: "
_KEYS_OF_EVERY_RUN = {"rounds", "tier", "device"}


def is_generated_report(content: bytes) -> bool:
    """Return whether the file has the first line and the title of the report's template."""
    return content.lstrip().startswith(b"<!doctype html>") and b"<title>daskgbm: " in content


def is_generated_configuration(content: bytes) -> bool:
    """Return whether the file has the keys that every run writes, formatted exactly as a run formats them."""
    try:
        lines = content.decode().splitlines(keepends=True)
        text = "".join(line for line in lines if not line.startswith(_GENERATED_COMMENT))
        options = yaml.safe_load(text)
    except (ValueError, yaml.YAMLError):
        return False

    if not isinstance(options, dict) or not _KEYS_OF_EVERY_RUN.issubset(options):
        return False
    return yaml.safe_dump(options, sort_keys=False, allow_unicode=True) == text
