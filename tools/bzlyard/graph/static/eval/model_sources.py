"""The text of the models in `models/`, for those who need no interpreter to read it."""

import re
from functools import cache
from pathlib import Path

_MODELS = Path(__file__).with_name("models")


@cache
def model_source(name: str) -> str:
    """The model of a well-known repository: one file for the symbols of all of its .bzl files."""
    path = _MODELS / f"{name}.star"
    return path.read_text() if re.fullmatch(r"\w[\w.-]*", name) and path.is_file() else ""
