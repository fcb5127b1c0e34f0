"""Imports go one way, the two targets stay apart, and only the command line prints."""

import ast
from graphlib import TopologicalSorter

import pytest
from helpers import ROOT

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "kunbatch").rglob("*.py")
}
TREES = {module: ast.parse(path.read_bytes()) for module, path in PATHS.items()}


# Each layer may import from those before it. The two devices share a layer.
LAYERS = [
    *("version", "errors", "util", "ir", "chunk", "ops", "reference", "config", "formula", "passes", "plan"),
    *("codegen", "runtime", "cpu,cuda", "resident"),
    *("data.storage", "data.keys", "data.dataset", "data.read", "data.write"),
    *("pipeline", "incremental", "guards", "batch", "cluster", "scoring", "market", "live", "validate"),
    *("reporting", "commands", "display", "api", "__init__", "cli", "__main__"),
]


def is_within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def imports(module):
    """Full names, with those inside functions and those only for types."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def importers(*packages):
    return {module for module in TREES if any(is_within(name, *packages) for name in imports(module))}


def layer_of(name):
    for number, layer in enumerate(LAYERS):
        if is_within(name, *(f"kunbatch.{package}" for package in layer.split(","))):
            return number
    # Only the packages' own `__init__` files are left. A new folder must be given its place above.
    assert name in ("kunbatch", "kunbatch.data"), f"{name} is in no layer"
    return LAYERS.index("__init__")


def test_a_module_imports_only_from_its_own_layer_and_earlier_ones():
    ours = [(module, name) for module in TREES for name in imports(module) if is_within(name, "kunbatch")]
    assert ours and [(module, name) for module, name in ours if layer_of(name) > layer_of(module)] == []


def test_no_import_cycle():
    def needs(module):
        return {name if name in TREES else name.rpartition(".")[0] for name in imports(module)} & TREES.keys()

    TopologicalSorter({module: needs(module) for module in TREES}).prepare()


def test_only_cuda_imports_cupy_or_nvrtc():
    found = importers("cupy", "cupyx", "cupy_backends", "cuda", "nvidia")
    assert found and {module for module in found if not is_within(module, "kunbatch.cuda")} == set()


@pytest.mark.parametrize(("one", "other"), [("kunbatch.cpu", "kunbatch.cuda"), ("kunbatch.cuda", "kunbatch.cpu")])
def test_the_targets_do_not_import_each_other(one, other):
    assert {module for module in importers(other) if is_within(module, one)} == set()


def test_only_cluster_imports_ray():
    assert importers("ray") == {"kunbatch.cluster.connect", "kunbatch.cluster.pool"}


def test_only_cli_and_display_print():
    def prints(node):
        names = ("print", "sys.stdout", "sys.stderr", "traceback.print_exc")
        return isinstance(node, ast.Name | ast.Attribute) and ast.unparse(node) in names

    found = {module for module, tree in TREES.items() if any(map(prints, ast.walk(tree)))}
    found |= importers("sys.stdout", "sys.stderr", "typer", "rich.print", "rich.console", "rich.progress")
    assert found == {"kunbatch.cli", "kunbatch.display"}
