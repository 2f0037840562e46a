"""The package's imports have no cycle, among its modules or among its top-level packages."""

import ast
import graphlib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "daskgbm"


def iter_imported_names(node):
    """Yield the dotted names that ``from`` imports mention, also inside functions, but not under ``TYPE_CHECKING``."""
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        return
    if isinstance(node, ast.ImportFrom):
        yield node.module
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    for child in ast.iter_child_nodes(node):
        yield from iter_imported_names(child)


def build_module_graph():
    """Return, for each module of the package, the package's modules that it imports."""
    paths = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}
    graph = {}
    for module, path in paths.items():
        graph[module] = set(iter_imported_names(ast.parse(path.read_bytes()))) & paths.keys()
    return graph


def build_package_graph(module_graph):
    """Return the same graph with the modules of each top-level package merged into one node."""
    graph = {}
    for module, imported_modules in module_graph.items():
        package = module.split(".")[1]
        imported_packages = {imported.split(".")[1] for imported in imported_modules}
        graph.setdefault(package, set()).update(imported_packages - {package})
    return graph


def test_no_cycle_among_modules_or_packages():
    module_graph = build_module_graph()
    for graph in (module_graph, build_package_graph(module_graph)):
        # The sorter raises a CycleError that names the members of a cycle.
        assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)
