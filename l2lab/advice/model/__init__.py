"""A fitted model as plain data: its preprocessor, its networks, and its file format."""

from l2lab.advice.model.model import Label, Model, UnfamiliarRowsWarning
from l2lab.advice.model.preprocessing import Preprocessor
from l2lab.advice.model.serialization import load_model, save_model

__all__ = [
    "Label",
    "Model",
    "Preprocessor",
    "UnfamiliarRowsWarning",
    "load_model",
    "save_model",
]
