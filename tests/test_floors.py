"""The import rules of ``docs/architecture.md``, checked on the source."""

import ast
import functools
import graphlib
import re
import sys
from pathlib import Path

import pytest

from knn_numba.runtime.cache import ALSO_CALLS

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "knn_numba"
FLOORS = {
    name: int(floor)
    for floor, name in re.findall(
        r"^\| (\d+) \| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE
    )
}
REQUIRED = {"knn_numba", "llvmlite", "numba", "numpy", *sys.stdlib_module_names}
# Where an optional library may be imported by a statement. Elsewhere, `require` fetches it.
OPTIONAL = {
    "cloudpickle": ("distributed",),
    "cuda": ("search.cuda",),
    "dask": ("distributed",),
    "distributed": ("distributed", "batch.jobs.cluster"),
    "pandas": ("estimator.transformer",),
    "polars": ("estimator.transformer",),
    "pyarrow": ("batch",),
    "sklearn": (
        "estimator.base",
        "estimator.routing",
        "estimator.transformer",
        "model_selection.scores",
    ),
}
INTERNALS = {
    "dask.highlevelgraph": "distributed.blocks",
    "distributed.scheduler": "distributed.placement",
    "numba.core": "runtime.numba_internals",
}
INDEXES = [
    f"search.{name}"
    for name in ("bit_scan", "brute", "cover_tree", "nan_scan", "kd_tree", "sparse", "table")
]
# The GPU's filter has the CPU's codes and bound, so that one proof serves both.
SHARED_WITH_THE_GPU = ("search.brute.codes", "search.brute.grid", "search.brute.pack")
COMPILERS = {"helper", "kernel", "primitive", "subroutine", "vectorised_as"}
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
}


def imports_of(tree):
    """Yield (dotted name, local name) for all that a module imports, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, alias.asname) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"A relative import: {ast.unparse(node)}"
            yield from ((f"{node.module}.{a.name}", a.asname or a.name) for a in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"knn_numba(\.\w+)+", str(node.value)):
            yield node.value, None  # As `importlib` takes it.


@functools.cache
def own_imports():
    """List (module, imported name, local name) within the package, without the package's name."""
    return [
        (module, name.partition(".")[2], local)
        for module, tree in SOURCES.items()
        for name, local in imports_of(tree)
        if within(name, "knn_numba")
    ]


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def names_in(*nodes):
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def names_in_compiled_code(tree):
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    compiled = [each for each in functions if names_in(*each.decorator_list) & COMPILERS]
    return names_in(*(statement for each in compiled for statement in each.body))


def test_the_table_lists_every_package():
    assert set(FLOORS) == {name.split(".")[0] for name in SOURCES} - {"__init__", "__main__"}


@pytest.mark.parametrize("package", FLOORS)
def test_imports_run_down_the_floors(package):
    lower = [name for name in FLOORS if FLOORS[name] < FLOORS[package]]
    assert not [
        f"{module} imports {name}"
        for module, name, _ in own_imports()
        if within(module, package) and not within(name, package, "__version__", *lower)
    ]


def find_circle(imports):
    """Return a circle among the modules and folders of one package, given (module, import)."""
    graph = {}
    for module, name in imports:
        own, other = module.split("."), name.split(".")
        # Where the two paths part, a module or a whole folder depends on its sibling.
        depth = next(
            (at for at, pair in enumerate(zip(own, other, strict=False)) if len({*pair}) > 1), None
        )
        if depth is not None:
            graph.setdefault(".".join(own[: depth + 1]), set()).add(".".join(other[: depth + 1]))
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def module_of(name):
    """Return the module that defines an imported name, which may be a package's ``__init__``."""
    while name and name not in SOURCES and f"{name}.__init__" not in SOURCES:
        name = name.rpartition(".")[0]
    return name if name in SOURCES else f"{name}.__init__".lstrip(".")


def test_no_imports_form_a_circle():
    """Imports inside functions count too. Only the lazy top-level package is let off."""
    imports = [(module, module_of(name)) for module, name, _ in own_imports()]
    assert find_circle(each for each in imports if "__init__" not in each) is None


@pytest.mark.parametrize(
    "imports",
    [
        [("p.a", "p.b"), ("p.b", "p.c"), ("p.c", "p.a")],
        [("p.__init__", "p.a"), ("p.a", "p.__init__")],
        [("p.one.a", "p.two.a"), ("p.two.b", "p.one.b")],
    ],
)
def test_circles_of_modules_and_of_folders_are_found(imports):
    assert find_circle(imports)
    assert not find_circle(imports[1:])


def is_meddling(node):
    """Say whether some code patches a constant of ours, or reads a fitted model's index."""
    if isinstance(node, ast.Attribute):
        return ast.unparse(node).endswith("_fitted.segments")
    if not (
        isinstance(node, ast.Call)
        and re.search(r"(setattr|patch|patch\.object)$", ast.unparse(node.func))
    ):
        return False
    target = ".".join(ast.unparse(each).strip("'") for each in node.args[:2])
    return bool(re.search(r"\.[A-Z_]{4,}\b", target)) and not re.search(
        "ctypes|numba.config", target
    )


def test_no_test_or_benchmark_patches_a_constant_or_digs_into_an_index():
    """They use `runtime.steering` and `runtime.record` instead."""
    for example in (
        'patch.setattr(m, "_SIZE", 1)',
        'mock.patch("a._SIZE", 1)',
        "m._fitted.segments",
    ):
        assert is_meddling(ast.parse(example, mode="eval").body)
    assert not [
        f"{path.name}:{node.lineno}"
        for path in [*ROOT.glob("tests/**/*.py"), *ROOT.glob("asv_benchmarks/[!.]*/*.py")]
        for node in ast.walk(ast.parse(path.read_bytes()))
        if is_meddling(node)
    ]


def test_tables_flow_one_way():
    """A step of ``batch`` imports only those before it. The job hands its rows to ``writing``."""
    order = ["reading", "parsing", "encoding", "writing", "jobs", "model", "commands"]
    assert not [
        f"{module} imports {name}"
        for place, step in enumerate(order)
        for module, name, _ in own_imports()
        if within(module, f"batch.{step}")
        and within(name, *(f"batch.{s}" for s in order[place + 1 :]))
    ]


def test_optional_libraries_stay_with_their_features():
    assert not [
        f"{module} imports {name}"
        for module, tree in SOURCES.items()
        for name, _ in imports_of(tree)
        if (top := name.split(".")[0]) not in REQUIRED
        and not within(module, *OPTIONAL.get(top, ()))
    ]


@pytest.mark.parametrize("index", INDEXES)
def test_only_the_planner_knows_which_indexes_exist(index):
    assert not [
        f"{module} imports {name}"
        for module, name, _ in own_imports()
        if within(name, index) and not within(module, index, "search.plan")
        if not (within(module, "search.cuda") and within(name, *SHARED_WITH_THE_GPU))
    ]


@pytest.mark.parametrize("internals", INTERNALS)
def test_other_libraries_internals_stay_in_their_modules(internals):
    users = {
        module
        for module, tree in SOURCES.items()
        if any(within(name, internals) for name, _ in imports_of(tree))
    }
    assert users == {INTERNALS[internals]}


def test_compiled_code_uses_only_sources_that_the_cache_watches():
    """`runtime.cache` digests the lowest floors, a kernel's own package and one that it calls."""
    used = {module: names_in_compiled_code(tree) for module, tree in SOURCES.items()}
    unwatched = []
    for module, name, local in own_imports():
        own = module.partition(".")[0]
        watched = within(name, "runtime", "rows", "distances", own, ALSO_CALLS.get(own, own))
        if local in used[module] and not watched:
            unwatched.append(f"{module} compiles {name}")
    assert not unwatched
