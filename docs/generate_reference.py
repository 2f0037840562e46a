"""An MkDocs hook that fills in the Python API and command-line reference pages from the code."""

import html
import re
from collections import defaultdict
from typing import Any

import typer

import daskgbm
import daskgbm.sklearn
from daskgbm.cli.app import app

API_MARKER = "<!-- generated: Python API -->"
COMMANDS_MARKER = "<!-- generated: commands -->"
#: Users construct these classes themselves. They get the other classes from functions.
CONSTRUCTED_CLASSES = {"Dataset", *daskgbm.sklearn.__all__}


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace a page's marker with the generated reference. MkDocs calls this function for each page."""
    if API_MARKER in markdown:
        return markdown.replace(API_MARKER, render_api())
    if COMMANDS_MARKER in markdown:
        return markdown.replace(COMMANDS_MARKER, render_commands())
    return markdown


def render_api() -> str:
    """Return an mkdocstrings directive for each public name, with the functions first."""
    directives = []
    for module in (daskgbm, daskgbm.sklearn):
        for name in sorted(module.__all__, key=lambda name: name[0].isupper()):
            options = {
                "merge_init_into_class": name in CONSTRUCTED_CLASSES,
                # An estimator's undocumented attributes only repeat the arguments of its constructor.
                "show_if_no_docstring": module is daskgbm,
            }
            directives.append(f"::: {module.__name__}.{name}\n    options: {options}")
    return "\n\n".join(directives)


def render_commands() -> str:
    """Return a section for the program and for each of its commands."""
    program: Any = typer.main.get_command(app)
    sections = [render_command("daskgbm", program)]
    sections += [render_command(f"daskgbm {name}", command) for name, command in program.commands.items()]
    return "\n\n".join(sections)


def render_command(name: str, command: Any) -> str:
    """Return a command's usage line, and a list for each group of options that ``--help`` shows."""
    context = typer.Context(command)
    entries_by_group = defaultdict(list)
    for parameter in command.params:
        if parameter.hidden:
            continue
        spelling, description = parameter.get_help_record(context)
        if parameter.multiple:
            description += " [repeatable]"
        default_group = "Arguments" if parameter.param_type_name == "argument" else "Options"
        entries_by_group[parameter.rich_help_panel or default_group].append(f"- `{spelling}`: {escape(description)}")

    usage = " ".join([name, *command.collect_usage_pieces(context)])
    lines = [f"## `{name}`", "", escape(command.help or ""), "", "```text", usage, "```"]
    for group, entries in entries_by_group.items():
        lines += ["", f"**{group}**", "", *entries]
    return "\n".join(lines)


def escape(text: str) -> str:
    """Keep Markdown from reading plain help text as HTML, emphasis or links."""
    return re.sub(r"([\\*_\[\]])", r"\\\1", html.escape(text, quote=False))
