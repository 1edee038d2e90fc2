"""Training, evaluation and export for edge-ser."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from edge_ser.errors import require_extra

if TYPE_CHECKING:
    from edge_ser_train.api.adapt import adapt_model
    from edge_ser_train.api.evaluate import evaluate_models
    from edge_ser_train.api.export import export_model
    from edge_ser_train.api.train import train_model
    from edge_ser_train.estimators.im_bfoa_search import ImBFOASearchCV
    from edge_ser_train.estimators.mde_selector import MDESelector
    from edge_ser_train.estimators.projection import DiscriminantProjection
    from edge_ser_train.estimators.scaler import ClippedScaler
    from edge_ser_train.estimators.svm import FixedSizeLSSVM
    from edge_ser_train.experiment import RunResult

__all__ = [
    "ClippedScaler",
    "DiscriminantProjection",
    "FixedSizeLSSVM",
    "ImBFOASearchCV",
    "MDESelector",
    "RunResult",
    "adapt_model",
    "evaluate_models",
    "export_model",
    "train_model",
]

_MODULES = {
    "ClippedScaler": "estimators.scaler",
    "DiscriminantProjection": "estimators.projection",
    "FixedSizeLSSVM": "estimators.svm",
    "ImBFOASearchCV": "estimators.im_bfoa_search",
    "MDESelector": "estimators.mde_selector",
    "RunResult": "experiment",
    "adapt_model": "api.adapt",
    "evaluate_models": "api.evaluate",
    "export_model": "api.export",
    "train_model": "api.train",
}


def __getattr__(name: str) -> Any:
    """Import public names on first use, since they need the `train` extra."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with require_extra("train"):
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
