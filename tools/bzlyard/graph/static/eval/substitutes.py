"""Answers a load from a repository that is not on this machine."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import starlark

from bzlyard.graph.label import Label, name_of, repo_of
from bzlyard.graph.static.eval.host import FileContext, Host
from bzlyard.graph.static.eval.model_sources import model_source
from bzlyard.graph.static.eval.prelude import GLOBALS, Prelude, parse
from bzlyard.graph.static.eval.text import quote
from bzlyard.graph.static.protocol import LoaderSettings

# The names that WORKSPACE files gave these projects before they were modules.
_OLD_NAMES = {
    "com_google_protobuf": "protobuf",
    "rules_proto": "protobuf",
    "com_github_grpc_grpc": "grpc",
    "io_bazel_rules_go": "rules_go",
}


class Substitutes:
    """Makes, and keeps, the modules that stand for the files of absent repositories."""

    def __init__(self, prelude: Prelude, host: Host, settings: LoaderSettings) -> None:
        self._prelude, self._host, self._settings = prelude, host, settings
        self._models: dict[tuple[str, str], starlark.FrozenModule] = {}
        self._modules: dict[tuple[str, ...], tuple[starlark.FrozenModule, frozenset[str]]] = {}

    def forget(self) -> None:
        """For when the names of repositories have changed."""
        self._modules.clear()

    def module(
        self, label: Label, symbols: Iterable[str], names: Mapping[str, str]
    ) -> tuple[starlark.FrozenModule, frozenset[str]]:
        """A module that defines the symbols, and those of them that need a stand-in."""
        key = (label, *sorted(set(symbols)))
        if key not in self._modules:
            source, unknown = _source(label, key[1:], names, self._settings.constants(label))
            module, tree = starlark.Module(), parse("<bzlyard>", source)
            models = {m.module_id: self._model(m.module_id, repo_of(label)) for m in tree.loads()}
            starlark.eval(module, tree, GLOBALS, starlark.FileLoader(models.__getitem__))
            self._modules[key] = module.freeze(), unknown
        return self._modules[key]

    def _model(self, name: str, repo: str) -> starlark.FrozenModule:
        if (name, repo) not in self._models:
            module = self._prelude.new_module("model", f"@{repo}//")
            with self._host.within(FileContext(f"@{repo}//")):
                starlark.eval(module, parse(f"<{name}>", model_source(name)), GLOBALS)
            self._models[name, repo] = module.freeze()
        return self._models[name, repo]


def _source(
    label: Label,
    symbols: Iterable[str],
    names: Mapping[str, str],
    values: Mapping[str, Any],
) -> tuple[str, frozenset[str]]:
    """Takes each symbol from the profile's constants, else from a model."""
    repo = repo_of(label)
    spellings = [repo, *(other for other, name in names.items() if name == repo)]
    models = [_OLD_NAMES.get(spelling, spelling) for spelling in spellings]
    if name_of(label) == "requirements.bzl":
        models.append("pip_hub")
    elif name_of(label) == "action_names.bzl" and {"bazel_tools", "rules_cc"} & {*models}:
        models.append("cc_action_names")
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
    return "\n".join(lines), frozenset(unknown)


@cache
def _exports(model: str) -> frozenset[str]:
    return frozenset(re.findall(r"^(?:def )?([A-Za-z]\w*)(?: =|\()", model_source(model), re.M))
