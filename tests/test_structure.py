"""The shape of the package. The order of its layers is in pyproject.toml, where import-linter checks it."""

import ast
import graphlib
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "daskgbm"
PATHS = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
TREES = {module: ast.parse(path.read_bytes()) for module, path in PATHS.items()}


def iter_imports(node):
    """Yield the names that a module imports, also inside functions, but not those for type checking only."""
    if isinstance(node, ast.ImportFrom):
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    if not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from iter_imports(child)


def test_no_modules_import_each_other_in_a_cycle():
    imports = {module: set(iter_imports(tree)) & TREES.keys() for module, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == TREES.keys()


def test_no_folder_has_more_than_15_modules():
    modules_by_folder = Counter(path.parent for path in PATHS.values() if path.name != "__init__.py")
    assert max(modules_by_folder.values()) <= 15


def test_every_module_and_class_has_a_docstring():
    undocumented = [
        (module, getattr(node, "name", None))
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert undocumented == []
