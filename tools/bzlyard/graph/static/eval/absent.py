"""Answers a load from a repository that is not on this machine."""

import json
import re
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from bzlyard.graph.label import Label, name_of, repo_of

_MODELS = Path(__file__).with_name("models")
# The names that WORKSPACE files gave these projects before they were modules.
_OLD_NAMES = {
    "com_google_protobuf": "protobuf",
    "rules_proto": "protobuf",
    "com_github_grpc_grpc": "grpc",
    "io_bazel_rules_go": "rules_go",
}


class Substitute(NamedTuple):
    """Source that defines the symbols of a load; `unknown` are those that need a stand-in."""

    source: str
    unknown: frozenset[str]


@cache
def model_source(name: str) -> str:
    """The model of a well-known repository: one file for the symbols of all of its .bzl files."""
    path = _MODELS / f"{name}.star"
    return path.read_text() if re.fullmatch(r"\w[\w.-]*", name) and path.is_file() else ""


def substitute(
    label: Label,
    symbols: Iterable[str],
    names: Mapping[str, str],
    constants: Mapping[str, Mapping[str, Any]],
) -> Substitute:
    """Takes each symbol from the profile's constants, else from a model."""
    repo = repo_of(label)
    spellings = [repo, *(other for other, name in names.items() if name == repo)]
    models = [_OLD_NAMES.get(spelling, spelling) for spelling in spellings]
    if name_of(label) == "requirements.bzl":
        models.append("pip_hub")
    elif name_of(label) == "action_names.bzl" and {"bazel_tools", "rules_cc"} & {*models}:
        models.append("cc_action_names")
    values: dict[str, Any] = {}
    for pattern, table in constants.items():
        if fnmatchcase(label, pattern if "//" in pattern else f"{pattern}//*"):
            values.update(table)
    lines, unknown = [], set()
    for symbol in symbols:
        model = next((model for model in models if symbol in _exports(model)), None)
        if symbol in values:
            lines.append(f"{symbol} = json.decode({quote(json.dumps(values[symbol]))})")
        elif model is not None:
            lines.append(f'load("{model}", "{symbol}")')
        else:
            unknown.add(symbol)
            lines.append(f"{symbol} = None" if symbol.isidentifier() else "")
    return Substitute("\n".join(lines), frozenset(unknown))


def quote(text: str) -> str:
    """A Starlark string literal."""
    return json.dumps(text, ensure_ascii=False)


@cache
def _exports(model: str) -> frozenset[str]:
    return frozenset(re.findall(r"^(?:def )?([A-Za-z]\w*)(?: =|\()", model_source(model), re.M))
