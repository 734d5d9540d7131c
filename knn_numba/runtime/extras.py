"""Optional dependencies, imported when first needed."""

import importlib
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
            f'pip install "knn_numba[{extra}]" (in a clone: pip install ".[{extra}]")'
        ) from error
