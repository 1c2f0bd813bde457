"""The package's files stand in layers, and say at their top what they stand on."""

import ast
import graphlib
import importlib.util
from pathlib import Path

ROOT = Path(__file__).parents[1]


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in (ROOT / "jaxdiff").rglob("*.py")}
TREES = {name: ast.parse(path.read_text(encoding="utf-8")) for name, path in FILES.items()}


def imported(module, tree):
    """The package's modules that are imported anywhere in a part of `module`."""
    package = ".".join(FILES[module].relative_to(ROOT).parts[:-1])
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            members = (f"{base}.{alias.name}" for alias in node.names)
            names |= {member if member in FILES else base for member in members}
    return names & FILES.keys()


def test_imports_form_no_circle():
    graph = {module: imported(module, tree) for module, tree in TREES.items()}
    assert {"jaxdiff.precision", "jaxdiff.models", "jaxdiff.fitting.verbs"} <= graph["jaxdiff"]
    graphlib.TopologicalSorter(graph).prepare()  # raises with the circle


def test_no_function_imports_a_part_of_the_package():
    late = [
        (module, node.name)
        for module, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and imported(module, node)
    ]
    assert late == []
