"""An MkDocs hook that fills in the Python API and command-line reference pages from the code."""

import html
import re
from typing import Any

import typer

import daskgbm
import daskgbm.sklearn
from daskgbm.cli.app import app
from daskgbm.cluster.pool import STALL_SECONDS
from daskgbm.planning.plan import ColumnPlan, TierPlan, WorkerPlan

API_MARKER = "<!-- generated: Python API -->"
COMMANDS_MARKER = "<!-- generated: commands -->"
#: Users construct these classes themselves. They get the other classes from functions.
CONSTRUCTED_CLASSES = {"Dataset", *daskgbm.sklearn.__all__}
#: A `Plan` contains these classes, which users never import.
PLAN_PARTS = (WorkerPlan, ColumnPlan, TierPlan)


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace a page's marker with the generated reference. MkDocs calls this function for each page."""
    if API_MARKER in markdown:
        return markdown.replace(API_MARKER, render_api())
    if COMMANDS_MARKER in markdown:
        return markdown.replace(COMMANDS_MARKER, render_commands())
    return markdown


def on_page_content(content: str, *, page: Any, **_: Any) -> str:
    """Show the value of a private constant that is an argument's default, where mkdocstrings shows its name."""
    if page.file.name != "python-api":
        return content
    return content.replace("STALL_SECONDS", str(STALL_SECONDS))


def render_api() -> str:
    """Return an mkdocstrings directive for each public name, with the functions first."""
    directives = []
    for module in (daskgbm, daskgbm.sklearn):
        for name in sorted(module.__all__, key=lambda name: name[0].isupper()):
            path = f"{module.__name__}.{name}"
            directives.append(render_directive(path, merge_init_into_class=name in CONSTRUCTED_CLASSES))
            if name == "Plan":
                for part in PLAN_PARTS:
                    path = f"{part.__module__}.{part.__name__}"
                    directives.append(render_directive(path, heading_level=3, show_root_full_path=False))
    return "\n\n".join(directives)


def render_directive(path: str, **options: Any) -> str:
    return f"::: {path}\n    options: {options}"


def render_commands() -> str:
    """Return a section for the program and for each of its commands."""
    program: Any = typer.main.get_command(app)
    sections = [render_command("daskgbm", program)]
    sections += [render_command(f"daskgbm {name}", command) for name, command in program.commands.items()]
    return "\n\n".join(sections)


def render_command(name: str, command: Any) -> str:
    """Return a command's usage line, and a list for each group of options that ``--help`` shows."""
    context = typer.Context(command)
    entries_by_group: dict[str, list[str]] = {"Arguments": [], "Options": []}
    usage = [name, "[OPTIONS]"]
    for parameter in command.params:
        if parameter.hidden:
            continue
        spelling, description = parameter.get_help_record(context)
        if parameter.multiple:
            description += " [repeatable]"
        description = re.sub(r"x>=(\d+)", r"at least \1", description)
        group = parameter.rich_help_panel or "Options"
        if parameter.param_type_name == "argument":
            spelling = spelling.partition(" <")[0]  # Typer appends the Python type.
            usage.append(spelling)
            group = "Arguments"
        entries_by_group.setdefault(group, []).append(f"- `{spelling}`: {escape(description)}")
    if hasattr(command, "commands"):
        usage.append("COMMAND [ARGS]...")

    lines = [f"## `{name}`", "", escape(command.help or ""), "", "```text", " ".join(usage), "```"]
    for group, entries in entries_by_group.items():
        if entries:
            lines += ["", f"**{group}**", "", *entries]
    return "\n".join(lines)


def escape(text: str) -> str:
    """Keep Markdown from reading plain help text as HTML, emphasis or links."""
    return re.sub(r"([\\*_\[\]])", r"\\\1", html.escape(text, quote=False))
