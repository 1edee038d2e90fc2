"""Speech emotion recognition in numpy."""

from importlib import import_module
from typing import TYPE_CHECKING

from edge_ser.errors import SerError

if TYPE_CHECKING:
    from edge_ser.recognizer import Recognizer
    from edge_ser.results import UNCERTAIN, Alert, CallEvent, Event, Prediction, StateChange
    from edge_ser.stream import Stream
    from edge_ser.tracking.tracker import CallTracker

__version__ = "0.3.0"
__all__ = [
    "UNCERTAIN",
    "Alert",
    "CallEvent",
    "CallTracker",
    "Event",
    "Prediction",
    "Recognizer",
    "SerError",
    "StateChange",
    "Stream",
]
_MODULES = {"Recognizer": "recognizer", "Stream": "stream", "CallTracker": "tracking.tracker"}


def __getattr__(name: str) -> object:
    # Imports are lazy so that a command can limit BLAS threads before numpy starts them,
    # and so that the capture process never loads numpy.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"edge_ser.{_MODULES.get(name, 'results')}"), name)
