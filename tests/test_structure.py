"""Imports point one way."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "daskgbm"


def imported(node):
    """Also inside functions, but not for type checking only."""
    if isinstance(node, ast.ImportFrom):
        yield from (name for alias in node.names for name in (node.module, f"{node.module}.{alias.name}"))
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def test_no_cycle_among_modules_or_packages():
    paths = {".".join(own.relative_to(PACKAGE.parent).with_suffix("").parts): own for own in PACKAGE.rglob("*.py")}
    modules = {name: set(imported(ast.parse(path.read_bytes()))) & paths.keys() for name, path in paths.items()}
    packages = {}
    for name, needs in modules.items():
        own = name.split(".")[1]
        packages.setdefault(own, set()).update({need.split(".")[1] for need in needs} - {own})
    for graph in (modules, packages):
        assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
