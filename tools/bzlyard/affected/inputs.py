"""What each external repository takes from the checkout: patches, BUILD files, templates, locks."""

import ast
import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from bzlyard.affected import declarations
from bzlyard.affected.paths import path_words, script_words
from bzlyard.affected.revisions import read_data
from bzlyard.affected.symbols import Symbols, strings_in
from bzlyard.base.cache import Cache, code_digest, digest
from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.graph import syntax
from bzlyard.graph.label import Label, repo_of, resolve
from bzlyard.graph.model import Externals, Graph, Repository

_MENTION = re.compile(r"""["'](@@?[\w.+~-]*(?://[^"'\s]*)?)["']""")
_OWN_PACKAGE = re.compile(r"""["']//(?!conditions:|visibility:)[\w.]""")
_REMOVED_LINE = re.compile(r"^-.*", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^\+?[ \t]*#.*", re.MULTILINE)
# The attributes that put files of the checkout into a repository, as a dict of labels and paths.
_OVERLAYS = ("files", "link_files")
_BESIDE, _BY_PROGRAMS = "beside a label", "by a program"
# The methods that cut a file's name off a path that was turned into a string.
_CUTS = ("rpartition", "rsplit", "removesuffix", "replace")
_NO_MANIFESTS = (".bzl", ".bazel", ".patch", ".diff", ".tpl", "BUILD", "WORKSPACE")


class Inputs(msgspec.Struct):
    """The inputs of one declaration. Paths start at the root."""

    files: set[str] = set()
    globs: set[str] = set()
    locks: set[str] = set()
    """Requirement locks, which are compared entry by entry."""
    code: set[str] = set()
    """The rule that makes it and the macros that its BUILD file loads, as `label%name`."""
    labels: set[Label] = set()
    """The targets, of the checkout or of other repositories, that its BUILD files may name."""
    complete: bool = False
    """The checkout holds its top BUILD file, so `labels` has all that this package uses."""
    subpackages: set[str] = set()
    """The other folders of the repository for which `complete` holds."""
    computes_names: bool = False
    """Its rule computes the name of a repository that it uses."""
    anchors: set[str] = set()
    """The folders from which its rule makes paths of its own, as with `ctx.path(label).dirname`."""
    words: set[str] = set()
    """With `anchors`: what may be a part of such a path, in its code, attributes and files."""
    mentions: set[str] = set()
    """The paths that the scripts which its rule runs may name."""


class _Stored(msgspec.Struct):
    read: dict[str, str]
    inputs: list[Inputs]
    extensions: list[Repository]


def repository_inputs(root: Path, externals: Externals) -> list[tuple[Repository, Inputs]]:
    """The inputs of each declaration that takes effect."""
    declared = [repository for repository in externals.declared if not repository.shadowed]
    if not declared and not externals.errors:
        return []
    cache = Cache("repository-inputs", _Stored)
    key = digest(str(root), code_digest(), msgspec.json.encode(externals))
    stored = cache.get(key)
    if stored is None or any(_stamp(_text(root, p)) != d for p, d in stored.read.items()):
        finder = _Finder(Graph(root, (), externals))
        extensions = list(finder.opaque_extensions())
        inputs = [finder.inputs(repository) for repository in (*declared, *extensions)]
        stored = _Stored(finder.stamps, inputs, extensions)
        cache.put(key, stored)
        cache.prune()
    return list(zip([*declared, *stored.extensions], stored.inputs, strict=True))


def _text(root: Path, path: str) -> str | None:
    """A binary file, such as a tool that a rule runs, names nothing."""
    data = read_data(root, path)
    return None if data is None else "" if b"\0" in data else decode(data)


def _stamp(text: str | None) -> str:
    return "" if text is None else digest(text)


class _Finder:
    def __init__(self, graph: Graph) -> None:
        self.stamps: dict[str, str] = {}
        self._graph = graph
        # Thousands of repositories may share one rule, and the files that it names.
        self._read = cache(self._read_and_stamp)
        self._words_in = cache(lambda path: path_words(self._read(path) or ""))
        self._script_words = cache(lambda path: set(script_words(path, self._read(path) or "")))
        self._labels_named = cache(self._find_labels)
        self._symbols = Symbols(graph, self._read)
        self._literals: dict[str, list[Label]] = {}
        self._of_code: dict[str, Inputs] = {}

    def inputs(self, repository: Repository) -> Inputs:
        found = Inputs(
            complete=any(map(repository.attrs.get, ("build_file", "build_file_content")))
        )
        for key, value in repository.attrs.items():
            # The keys of a mapping are only the repository's own spellings.
            is_mapping = key == "repo_mapping" and isinstance(value, dict)
            for text in strings_of(list(value.values()) if is_mapping else value):
                self._add_attribute(found, repository, key, text)
            if key in _OVERLAYS and isinstance(value, dict):
                self._add_subpackages(found, value)
        if self._in_checkout(repository.definition):
            found.code.add(repository.definition)
            for label in self._labels_in(repository.definition):
                path = self._graph.checkout_path(label)
                if "*" in repo_of(label):
                    found.computes_names = True
                elif path is None:
                    found.labels.add(label)
                elif "*" not in path:
                    self._add_file(found, path, scan=not path.endswith(".bzl"))
                elif not path.startswith("*"):
                    found.globs.add(path)
            self._add_code(found, repository)
        return found

    def opaque_extensions(self) -> Iterator[Repository]:
        """A tag for each extension of the checkout that has none, and reads what we cannot see."""
        externals = self._graph.externals
        tagged = {r.definition for r in externals.declared if r.kind == "tag"}
        for path in (path for path in externals.files if path.endswith("MODULE.bazel")):
            for (file, name), names in declarations.extensions(self._read(path)).items():
                label = self._label(file, "//") or ""
                if (definition := f"{label}%{name}") in tagged or not self._in_checkout(label):
                    continue
                nodes = self._symbols.own_nodes(definition)
                if _anchors(nodes) or _runs_programs(nodes):
                    home = f"{self._graph.checkout_path(label)}:"
                    made = (r.name for r in externals.declared if "".join(r.stack).startswith(home))
                    provides = tuple(dict.fromkeys([*names, *made]))
                    yield Repository(names[0], "tag", "module", {}, (path,), definition, provides)

    def _add_subpackages(self, found: Inputs, overlay: dict[str, Any]) -> None:
        for pair in overlay.items():
            # Rules differ in which side is the label.
            place, source = sorted(map(str, pair), key=lambda text: "//" in text)
            folder, name = posixpath.split(place)
            label = self._label(source, "//") if folder and name in BUILD_NAMES else None
            if label and (path := self._graph.checkout_path(label)) and self._read(path):
                self._add_file(found, path, scan=True, is_build=True)
                found.subpackages.add(folder)

    def _add_code(self, found: Inputs, repository: Repository) -> None:
        """A rule may hold a BUILD file as a string, and reach files that no label names."""
        if (definition := repository.definition) not in self._of_code:
            self._of_code[definition] = self._read_code(definition)
        own = self._of_code[definition]
        found.labels |= own.labels
        if not own.anchors:
            return
        named = sorted(path for path in found.files if os.path.isfile(self._graph.root / path))
        data = {path: self._read(path) or "" for path in named if not path.endswith(_NO_MANIFESTS)}
        if own.anchors == {_BY_PROGRAMS}:
            # A script that the rule runs starts from its own folder, and may climb to the root.
            for path, text in data.items():
                if text.startswith("#!") or path.endswith((".py", ".sh")):
                    found.mentions |= self._script_words(path)
            return
        found.anchors = {"", *(map(posixpath.dirname, named) if _BESIDE in own.anchors else ())}
        given = map(path_words, strings_of(repository.attrs))
        found.words = own.words.union(*given, *map(self._words_in, data))

    def _read_code(self, definition: str) -> Inputs:
        own, nodes = Inputs(), self._symbols.nodes(definition)
        texts = strings_in(nodes)
        self._scan(own, "\n".join(text for text in texts if "\n" in text), is_build=False)
        if anchors := _anchors(nodes):
            own.anchors = anchors
            own.words = set().union(*(path_words(t) for t in texts if "\n" not in t))
        elif _runs_programs(nodes):
            own.anchors = {_BY_PROGRAMS}
        return own

    def _add_attribute(self, found: Inputs, repository: Repository, key: str, text: str) -> None:
        if "\n" in text or key.endswith("_content"):
            self._scan(found, text, is_build=key == "build_file_content")
        elif key == "path":
            # The packages of a readable repository are in the graph, where edges are exact.
            if repository.name not in self._graph.externals.paths:
                found.globs.add(posixpath.normpath(f"{text}/*"))
        elif key == "repo_mapping":
            self._scan(found, repr(text), is_build=False)
        elif "://" not in text and (label := self._label(text, "//")):
            path = self._graph.checkout_path(label)
            if path is None:
                found.labels.add(label)
            elif "requirements" in f"{key} {posixpath.basename(path)}":
                found.locks.add(path)
            else:
                self._add_file(found, path, scan=True, is_build=key == "build_file")

    def _add_file(self, found: Inputs, path: str, *, scan: bool, is_build: bool = False) -> None:
        found.files.add(path)
        if scan and os.path.isfile(self._graph.root / path):
            text = self._read(path) or ""
            if path.endswith((".patch", ".diff")):
                text = _REMOVED_LINE.sub("", text)
            self._scan(found, text, is_build=is_build)

    def _scan(self, found: Inputs, text: str, *, is_build: bool) -> None:
        found.labels |= self._labels_named(text)
        if not is_build:
            return
        if _OWN_PACKAGE.search(text):
            found.complete = False
        try:
            loads = syntax.loaded_symbols(syntax.parse("BUILD", text)).values()
        except UserError:
            found.complete = False
            return
        for file, name in loads:
            label = self._label(file, "//") if file.startswith("@") else None
            if label and self._in_checkout(label):
                found.code.add(f"{label}%{name}")
                found.labels.discard(label)
                found.labels.update(t for t in self._labels_in(f"{label}%{name}") if "*" not in t)
            elif label is None:  # A macro of its own may add any edge.
                found.complete = False

    def _find_labels(self, text: str) -> set[Label]:
        mentions = _MENTION.findall(_COMMENT_LINE.sub("", text))
        return set(filter(None, (self._label(mention, "//") for mention in mentions)))

    def _labels_in(self, definition: str) -> list[Label]:
        if definition not in self._literals:
            self._literals[definition] = self._symbols.labels(definition)
        return self._literals[definition]

    def _label(self, text: str, package: str) -> Label | None:
        with contextlib.suppress(ValueError):
            return resolve(text, package, self._graph.externals.names)
        return None

    def _in_checkout(self, label: str) -> bool:
        return "//" in label and self._graph.checkout_path(label) is not None

    def _read_and_stamp(self, path: str) -> str | None:
        text = _text(self._graph.root, path)
        self.stamps[path] = _stamp(text)
        return text


def _anchors(nodes: list[ast.AST]) -> set[str]:
    """Where code starts to make paths of its own: at the root, or `_BESIDE` a label."""
    found = set()
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(), "workspace_root") if node not in called:
                found.add("")
            case ast.Attribute(attr="dirname") if node not in called:
                found.add(_BESIDE)
            case ast.Attribute(value, method) if method in _CUTS and _is_path(value):
                found.add(_BESIDE)
    return found


def _runs_programs(nodes: list[ast.AST]) -> bool:
    return any(isinstance(node, ast.Attribute) and node.attr == "execute" for node in nodes)


def _is_path(node: ast.expr) -> bool:
    """Whether it is `str(ctx.path(...))`."""
    match node:
        case ast.Call(ast.Name("str"), [ast.Call(ast.Attribute(attr="path"))]):
            return True
    return False


def strings_of(value: Any) -> Iterator[str]:
    """The strings in an attribute's value, the keys of dicts included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings_of(item)
