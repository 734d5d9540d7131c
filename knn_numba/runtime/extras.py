"""Optional dependencies, imported when first needed."""

import importlib
import sys
from pathlib import Path
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs a package that one of this project's extras installs."""


def require(module: str, extra: str) -> ModuleType:
    """Import ``module``, or say how to install the ``extra`` that brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}, which comes with the '{extra}' extra: "
            f"{install_command(extra)}"
        ) from error


def install_command(extra: str) -> str:
    """Return the command that adds an ``extra`` to this very interpreter.

    The project is not on PyPI, so its name is safe to use only in the environment where it is
    already installed. Any other ``pip`` would look the name up on PyPI, and might find a
    stranger's package.
    """
    from importlib import metadata  # Imported here because it is slow to import.

    try:
        project, installer = "knn_numba", metadata.distribution("knn_numba").read_text("INSTALLER")
    except metadata.PackageNotFoundError:  # The package was imported from a clone.
        project, installer = str(Path(__file__).parents[2]), None
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    if (installer or "").strip() == "uv":  # An environment made by uv has no pip.
        return f'uv pip install --python {python} "{project}[{extra}]"'
    return f'{python} -m pip install "{project}[{extra}]"'
