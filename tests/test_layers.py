"""Imports point one way, and importing FlexRel changes nothing in the process."""

import ast
import functools
import graphlib
import importlib.util
import os
import pathlib

import pytest

import flexrel_jax
from tests.support.commands import run_python

# Lowest first. A module imports only from its own layer and from earlier ones.
LAYERS = [
    "input_pipeline.support",
    "input_pipeline",
    "defaults",
    "downloads",
    "models",
    "config",
    "distributed",
    "pretrained",
    "storage",
    "inference",
    "pictures",
    "api",
    "llm",
    "training",
    "preflight",
    "curation",
    "evaluation",
    "demo",
    "cli",
    "__main__",
]
# The one exception is flexrel_jax/__init__.py. It is a facade that imports nothing until a name is used, so it has no
# layer. Using one of its names counts as importing the module that defines the name.
FACADE = "flexrel_jax"
PACKAGE = pathlib.Path(flexrel_jax.__file__).parent


@functools.cache
def source_files():
    files = {}
    for folder, _, names in os.walk(PACKAGE, followlinks=True):  # input_pipeline is a link
        for path in (pathlib.Path(folder, name) for name in names if name.endswith(".py")):
            parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
            files[".".join(parts).removesuffix(".__init__")] = path
    return files


def names_imported(source, package):
    """Every dotted name that some code imports, wherever the import stands: in a function, or for type checking."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                origin = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in node.names)
            case ast.Attribute(value=ast.Name(id="flexrel_jax")):
                yield f"{FACADE}.{node.attr}"
            case ast.Call(func=ast.Attribute(attr="import_module"), args=[ast.Constant(value=name)]):
                yield name


def defining_module(name):
    """The module of ours that a dotted name lies in, or None."""
    public_name = name.removeprefix(f"{FACADE}.")
    if public_name in flexrel_jax.__all__:
        return f"{FACADE}.{flexrel_jax._HOMES[public_name]}"
    while name and name not in source_files():
        name, _, _ = name.rpartition(".")
    return name or None


def modules_imported(source, package):
    return {defining_module(name) for name in names_imported(source, package)} - {None, FACADE}


@functools.cache
def import_graph():
    graph = {}
    for module, path in source_files().items():
        if module != FACADE:
            package = module if path.name == "__init__.py" else module.rpartition(".")[0]
            graph[module] = modules_imported(path.read_text(), package) - {module}
    return graph


def layer_number(module):
    for number, layer in enumerate(LAYERS):
        if f"{module}.".startswith(f"{FACADE}.{layer}."):
            return number
    pytest.fail(f"{module} is in no layer")


@pytest.mark.quick
@pytest.mark.parametrize(
    "source",
    [
        "import flexrel_jax.api",
        "from flexrel_jax import api",
        "from flexrel_jax import load",
        "from ..api import Model",
        "def later():\n    from flexrel_jax.api import load",
        "if TYPE_CHECKING:\n    from flexrel_jax.api import Model",
        "import flexrel_jax\nflexrel_jax.load('run')",
        "importlib.import_module('flexrel_jax.api')",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert modules_imported(source, "flexrel_jax.models") == {"flexrel_jax.api"}


@pytest.mark.quick
def test_no_module_imports_from_a_later_layer():
    assert {layer_number(module) for module in import_graph()} == set(range(len(LAYERS)))
    upward = []
    for module, imported in import_graph().items():
        upward += [f"{module} imports {other}" for other in imported if layer_number(other) > layer_number(module)]
    assert not upward


@pytest.mark.quick
def test_no_modules_import_each_other_in_a_cycle():
    order = list(graphlib.TopologicalSorter(import_graph()).static_order())  # raises with the cycle, if there is one
    assert set(order) == source_files().keys() - {FACADE}


@pytest.mark.quick
def test_the_input_pipeline_is_imported_only_through_the_package():
    """An installed FlexRel has no top-level `input_pipeline`, though a checkout has."""
    for module, path in source_files().items():
        top_names = {name.split(".")[0] for name in names_imported(path.read_text(), module)}
        assert "input_pipeline" not in top_names, module


@pytest.mark.quick
def test_the_facade_knows_where_each_public_name_is_and_imports_none_of_them():
    assert set(flexrel_jax.__all__) == flexrel_jax._HOMES.keys()
    loaded = run_python("import sys, flexrel_jax; print(*sys.modules)", cwd=PACKAGE.parent).split()
    assert [name for name in loaded if name.startswith(("flexrel_jax", "jax"))] == [FACADE]


def test_flexrel_loads_from_a_folder_that_has_its_own_input_pipeline(tmp_path):
    (tmp_path / "input_pipeline.py").write_text("OWNER = 'the user'\n")
    code = "import flexrel_jax; print(flexrel_jax.load.__module__); import input_pipeline; print(input_pipeline.OWNER)"
    printed = run_python(code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(PACKAGE.parent)})
    assert printed.splitlines() == ["flexrel_jax.api", "the user"]


COMPARE_SETTINGS = """
import importlib, logging, os, sys, warnings
import jax
from PIL import Image

def settings():
    return {{
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
        "JAX's config": dict(jax.config.values),
        "Pillow's limit": Image.MAX_IMAGE_PIXELS,
        "import path": list(sys.path),
        "root logger": (logging.root.level, list(logging.root.handlers)),
    }}

for statement in {library_imports}:
    exec(statement, {{}})
for module in {modules}:
    before = settings()
    importlib.import_module(module)
    for name, value in settings().items():
        if value != before[name]:
            print(module, "changes", name)
"""


def library_imports():
    """The statements with which our modules import other libraries as they load."""
    statements = set()
    for path in source_files().values():
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import | ast.ImportFrom) and FACADE not in ast.unparse(node):
                statements.add(ast.unparse(node))
    return sorted(statements)


def test_importing_every_module_changes_no_setting():
    """The other libraries are imported first, so that what they change is not counted."""
    modules = sorted(source_files().keys() - {f"{FACADE}.__main__"})
    code = COMPARE_SETTINGS.format(library_imports=library_imports(), modules=modules)
    # A variable that the tests have set already would hide a `setdefault`.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "EPATH_"))}
    assert run_python(code, cwd=PACKAGE.parent, env=environment) == ""
