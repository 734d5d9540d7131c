"""scikit-learn's metadata routing, by which a pipeline knows to hand on ``sample_weight``.

A method's *metadata* are its parameters besides ``X`` and ``y``. scikit-learn is imported only
when a request is set or read.
"""

import copy
import inspect
from typing import Any, Self, TypeAlias

from knn_numba.estimator.availability import Objection, available_unless

# True to receive the metadata, False not to, None for an error if it is given, or its other name.
Request: TypeAlias = bool | str | None

_METHODS = ("fit", "partial_fit", "predict", "predict_proba", "score")


def _metadata_of(model: object, method: str) -> list[str]:
    if not inspect.isfunction(function := getattr(type(model), method, None)):
        return []
    _, *parameters = inspect.signature(function).parameters.values()
    named = [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return [name for name in named if name not in ("X", "y")]


def _takes_no_metadata(method: str) -> Objection:
    return lambda model: None if _metadata_of(model, method) else f"{method} takes no metadata."


class RequestsMetadata:
    """Gives each method that takes metadata its ``set_..._request``."""

    _metadata_request: Any  # scikit-learn's `clone` copies this name, and its scorers read it.

    @available_unless(_takes_no_metadata("fit"))
    def set_fit_request(self, **requests: Request) -> Self:
        """Say which metadata a meta-estimator is to pass to ``fit``, as ``sample_weight=True``.

        This needs ``sklearn.set_config(enable_metadata_routing=True)``. False declines the
        metadata, and a string is the name under which the meta-estimator is given it.
        """
        return self._set_requests("fit", requests)

    @available_unless(_takes_no_metadata("partial_fit"))
    def set_partial_fit_request(self, **requests: Request) -> Self:
        """As ``set_fit_request``, for ``partial_fit``."""
        return self._set_requests("partial_fit", requests)

    @available_unless(_takes_no_metadata("predict"))
    def set_predict_request(self, **requests: Request) -> Self:
        """As ``set_fit_request``, for ``predict``."""
        return self._set_requests("predict", requests)

    @available_unless(_takes_no_metadata("predict_proba"))
    def set_predict_proba_request(self, **requests: Request) -> Self:
        """As ``set_fit_request``, for ``predict_proba``."""
        return self._set_requests("predict_proba", requests)

    @available_unless(_takes_no_metadata("score"))
    def set_score_request(self, **requests: Request) -> Self:
        """As ``set_fit_request``, for ``score``."""
        return self._set_requests("score", requests)

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn which metadata each method takes, and which it has requested."""
        from sklearn.utils.metadata_routing import MetadataRequest

        if hasattr(self, "_metadata_request"):
            return copy.deepcopy(self._metadata_request)
        routing = MetadataRequest(owner=type(self).__name__)
        for method in _METHODS:
            for name in _metadata_of(self, method):
                getattr(routing, method).add_request(param=name, alias=None)
        return routing

    def _set_requests(self, method: str, requests: dict[str, Request]) -> Self:
        from sklearn import get_config
        from sklearn.utils.metadata_routing import UNCHANGED

        if not get_config()["enable_metadata_routing"]:
            raise RuntimeError(
                "This method is only available when metadata routing is enabled. "
                "You can enable it using sklearn.set_config(enable_metadata_routing=True)."
            )
        known = set(_metadata_of(self, method))
        if unknown := set(requests) - known:
            raise TypeError(
                f"Unexpected args: {unknown} in {method}. Accepted arguments are: {known}"
            )
        routing = self.get_metadata_routing()
        for name, request in requests.items():
            if request is not UNCHANGED:
                getattr(routing, method).add_request(param=name, alias=request)
        self._metadata_request = routing
        return self
