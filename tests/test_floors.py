"""The import rules of ``docs/architecture.md``, checked on the source."""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "knn_numba"
FLOORS = {
    name: int(floor)
    for floor, name in re.findall(
        r"^\| (\d+) \| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.MULTILINE
    )
}


def imports_of(path):
    """Yield the dotted name of all that a file imports, inside functions too."""
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files_of(package):
    return [*PACKAGE.glob(f"{package}.py"), *PACKAGE.glob(f"{package}/**/*.py")]


def test_the_table_lists_every_package():
    tops = {Path(path.relative_to(PACKAGE).parts[0]).stem for path in PACKAGE.rglob("*.py")}
    assert set(FLOORS) == tops - {"__init__", "__main__"}


@pytest.mark.parametrize("package", FLOORS)
def test_imports_run_down_the_floors(package):
    allowed = {package, "__version__"} | {name for name in FLOORS if FLOORS[name] < FLOORS[package]}
    upward = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in files_of(package)
        for name in imports_of(path)
        if name.split(".")[0] == "knn_numba" and name.partition(".")[2].split(".")[0] not in allowed
    ]
    assert not upward
