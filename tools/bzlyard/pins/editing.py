"""Edits pins at the place where each value is defined.

No pattern says which literal a value comes from: it may pass through variables, loads, `.format`
and macros. So each candidate literal is marked, the workspace is evaluated again, and the marks
that reach the pin tell. The result of every edit is evaluated too, and checked by the caller.
"""

import ast
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import BUILD_NAMES, Workspace
from bzlyard.graph.edit.lists import remove_items
from bzlyard.graph.edit.source import Edit, Source, string_value
from bzlyard.graph.label import package_id
from bzlyard.graph.loading import load_externals
from bzlyard.graph.model import Externals, Graph
from bzlyard.graph.syntax import is_load
from bzlyard.pins.attributes import PATCH_ATTRIBUTES, strings
from bzlyard.pins.listing import list_pins, patch_path
from bzlyard.pins.model import Pin, Pins, Respelling
from bzlyard.pins.sources import Sources
from bzlyard.pins.spelling import occurrences, respell

Overlay = dict[str, bytes | None]

_MARK = re.compile(r"zq(\d+)qz", re.I)
_COMMENT = re.compile(r"[ \t,)\]}]*(#[^\r\n]*)")
_MAX_PROBES = 60


class _Span(NamedTuple):
    """A piece of a literal. `end_of_literal` is where a trailing comment is looked for."""

    path: str
    start: int
    end: int
    end_of_literal: int


class Draft:
    """A workspace with edits that are not written anywhere yet."""

    def __init__(self, workspace: Workspace, overlay: Overlay | None = None) -> None:
        self.workspace = workspace
        self.overlay: Overlay = dict(overlay or {})
        self.sources = Sources(workspace.root, self.overlay)
        self._pins: Pins | None = None

    @property
    def pins(self) -> Pins:
        if self._pins is None:
            self._pins = list_pins(self.workspace, self.overlay)
        return self._pins

    def with_files(self, files: Mapping[str, bytes | None]) -> "Draft":
        return Draft(self.workspace, self.overlay | dict(files)) if files else self

    def counterpart(self, pin: Pin) -> Pin:
        """This draft's state of a pin of an earlier draft."""
        for other in self.pins.pins:
            if other.kind == pin.kind and other.declarations[:1] == pin.declarations[:1]:
                return other
        raise UserError(f"the edit would remove {pin.name}; edit it by hand", pin.location)

    def respelled(self, respellings: Sequence[Respelling], comments: Mapping[str, str]) -> "Draft":
        """Edits the literals that reach each attribute; `comments` is for the comments on them."""
        texts: dict[_Span, dict[int, str]] = {}
        for number, respelling in enumerate(respellings):
            for span, text in self._candidates(respelling.table):
                texts.setdefault(span, {})[number] = text
        edits: dict[_Span, str] = {}
        # One literal alone in the whole workspace needs no proof that it is the one.
        for span, numbers in self._trace(texts, respellings) if len(texts) > 1 else texts.items():
            edits[span] = texts[span][min(numbers)]
        changes: dict[str, list[Edit]] = {}
        for span, text in edits.items():
            changes.setdefault(span.path, []).append(Edit(span.start, span.end, text))
            if found := _COMMENT.match(self._source(span.path).text, span.end_of_literal):
                changes[span.path] += [
                    Edit(found.start(1) + start, found.start(1) + end, new)
                    for start, end, new in occurrences(found[1], comments)
                ]
        return self.with_files(self._applied(changes))

    def without_patches(self, unwanted: Mapping[Pin, Collection[str]]) -> "Draft":
        """Takes patches out of the series of some pins, and out of no other's."""
        paths = {path for some in unwanted.values() for path in some}
        if not paths:
            return self
        items = self._patch_items(unwanted, paths)
        for drops_attribute in (True, False):  # A wrapper may insist on the attribute.
            edits = {
                path: list(_removals(self._source(path), nodes, drops_attribute))
                for path, nodes in items.items()
            }
            draft = self.with_files(self._applied(edits))
            wrong = draft._wrong_series(self, unwanted)
            if wrong is None:
                return draft
        assert wrong is not None
        raise UserError(
            f"cannot take {', '.join(sorted(paths))} out of the list of patches without "
            f"disturbing {wrong.name}; edit the list by hand",
            wrong.location,
        )

    def without_files(self, paths: Collection[str]) -> tuple["Draft", list[str]]:
        """Deletes patch files, and their names in their packages' lists of files.

        Returns the draft and the paths that stay because a BUILD file has another use for them.
        """
        draft, kept = self, []
        for path in paths:
            build, package = self._package_of(path)
            source = draft.sources.get(build)
            graph = Graph(self.workspace.root, (), self.pins.externals)
            naming = [
                node
                for node in (_literals(source) if source else ())
                if patch_path(graph, string_value(node) or "", package) == path
            ]
            files: Overlay = {path: None}
            if source and naming:
                if not _are_listed_files(source, naming):
                    kept.append(path)
                    continue
                files[build] = source.apply(_removals(source, naming, False)).data
            draft = draft.with_files(files)
        return draft, kept

    def _package_of(self, path: str) -> tuple[str, str]:
        folder = path
        while folder:
            folder = os.path.dirname(folder)
            for name in BUILD_NAMES:
                if self.sources.read(build := os.path.join(folder, name)) is not None:
                    return build, package_id("", folder)
        return "", "//"

    def _wrong_series(self, old: "Draft", unwanted: Mapping[Pin, Collection[str]]) -> Pin | None:
        dropped = {pin.declarations: paths for pin, paths in unwanted.items()}
        now = {pin.declarations: pin.patches for pin in self.pins.pins}
        for pin in old.pins.pins:
            wanted = tuple(p for p in pin.patches if p not in dropped.get(pin.declarations, ()))
            if now.get(pin.declarations) != wanted and (pin in unwanted or not pin.shadowed):
                return pin
        return None if len(self.pins.errors) <= len(old.pins.errors) else next(iter(unwanted))

    def _patch_items(
        self, unwanted: Mapping[Pin, Collection[str]], paths: Collection[str]
    ) -> dict[str, list[ast.expr]]:
        """The literals that put these patches into these pins' series."""
        stems = {os.path.basename(path): os.path.basename(path) for path in paths}
        stems |= {stem: stem for stem in (os.path.splitext(name)[0] for name in stems)}
        nodes = {
            _Span(source.path, end, end, end): node
            for source in self._starlark(stems)
            for node in _literals(source)
            if re.split("[/:]", string_value(node) or "")[-1] in stems
            for end in [source.span(node)[0] + len(source.segment(node).rstrip("\"'"))]
        }
        spans = list(nodes)
        graph = Graph(self.workspace.root, (), self.pins.externals)
        probe = self._probe(spans) if len(spans) > 1 else None
        chosen = set(spans if probe is None else ())
        for pin, some in unwanted.items() if probe else ():
            for index in pin.declarations:
                attrs = probe.declared[index].attrs if probe else {}
                for text in strings([attrs.get(key) for key in PATCH_ATTRIBUTES]):
                    path = patch_path(graph, _MARK.sub("", text), "//")
                    if path in some or any(p.endswith(f"/{path}") for p in some):
                        chosen |= {spans[int(number)] for number in _MARK.findall(text)}
        items: dict[str, list[ast.expr]] = {}
        for span in chosen:
            items.setdefault(span.path, []).append(nodes[span])
        return items

    def _candidates(self, table: Mapping[str, str]) -> Iterator[tuple[_Span, str]]:
        for source in self._starlark(table):
            settled = _keys_beside_their_successor(source, table)
            for node in (node for node in _literals(source) if node not in settled):
                start, end = source.span(node)
                for found in occurrences(source.text[start:end], table):
                    # `v1.2` and `1.2` are one span, whichever table found them.
                    old = source.text[start + found.start : start + found.end]
                    words = re.split(r"\d", old)[0]
                    shared = len(words) if words != old and found.text.startswith(words) else 0
                    span = _Span(source.path, start + found.start + shared, start + found.end, end)
                    yield span, found.text[shared:]
        # An extension may read its versions from a data file.
        for path in self.pins.externals.files:
            if path.endswith((".json", ".txt")) and (data := self.sources.read(path)):
                text = Source(path, data).text
                for found in occurrences(text, table):
                    yield _Span(path, found.start, found.end, len(text)), found.text

    def _starlark(self, words: Collection[str]) -> Iterator[Source]:
        for path in self.pins.externals.files:
            if path.endswith((".bzl", ".scl", ".bazel", "WORKSPACE", ".bzlmod")):
                text = Source(path, self.sources.read(path) or b"").text
                if any(word in text for word in words) and (source := self.sources.get(path)):
                    yield source

    def _trace(
        self, texts: Mapping[_Span, Mapping[int, str]], respellings: Sequence[Respelling]
    ) -> Iterator[tuple[_Span, Collection[int]]]:
        """For each span that matters, the numbers of the respellings that it reaches."""
        batches, probes = [list(texts)], 0
        while batches and (probes := probes + 1) <= _MAX_PROBES:
            spans = batches.pop()
            probe = self._probe(spans)
            if probe is None and len(spans) > 1:
                batches += [spans[: len(spans) // 2], spans[len(spans) // 2 :]]
                continue
            if probe is None:
                # The code computes with it, as with a key of a table: a mark cannot follow it.
                if self._lies_on_the_way(spans[0], [respellings[n] for n in texts[spans[0]]]):
                    yield spans[0], texts[spans[0]]
                continue
            reached: dict[_Span, set[int]] = {}
            for number, respelling in enumerate(respellings):
                for index in respelling.declarations:
                    attrs = probe.declared[index].attrs
                    text = " ".join(
                        strings([v for k, v in attrs.items() if k in respelling.attributes])
                    )
                    for span in (spans[int(mark)] for mark in _MARK.findall(text)):
                        if number in texts[span]:
                            reached.setdefault(span, set()).add(number)
            yield from reached.items()

    def _lies_on_the_way(self, span: _Span, respellings: Sequence[Respelling]) -> bool:
        """Whether marking a span loses a declaration that is to be respelled."""
        declared = self.pins.externals.declared
        left = {(r.name, r.stack) for r in self._marked([span]).declared}
        return any(
            (declared[index].name, declared[index].stack) not in left
            for respelling in respellings
            for index in respelling.declarations
        )

    def _probe(self, spans: Sequence[_Span]) -> Externals | None:
        """Evaluates with a numbered mark after each span; None if the marks derail that."""
        before, after = self.pins.externals, self._marked(spans)
        same_course = [r.stack for r in after.declared] == [r.stack for r in before.declared]
        return after if same_course and len(after.errors) <= len(before.errors) else None

    def _marked(self, spans: Sequence[_Span]) -> Externals:
        edits: dict[str, list[Edit]] = {}
        for number, span in enumerate(spans):
            edits.setdefault(span.path, []).append(Edit(span.end, span.end, f"zq{number}qz"))
        return load_externals(self.workspace, self.overlay | self._applied(edits))

    def _applied(self, edits: Mapping[str, Sequence[Edit]]) -> Overlay:
        return {path: self._source(path).apply(some).data for path, some in edits.items()}

    def _source(self, path: str) -> Source:
        return self.sources.get(path) or Source(path, self.sources.read(path) or b"")


def _literals(source: Source) -> Iterator[ast.expr]:
    """The string literals that are values: no docstring, and nothing in a `load`."""
    pending: list[ast.AST] = [source.tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node
        elif not (isinstance(node, ast.Expr) and (is_load(node) or string_value(node.value))):
            pending += ast.iter_child_nodes(node)


def _keys_beside_their_successor(source: Source, table: Mapping[str, str]) -> set[ast.expr]:
    """In a table by version that has a row for the new one already, the old row stays."""
    settled = set()
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Dict):
            keys = {text: key for key in node.keys if key and (text := string_value(key))}
            settled |= {k for text, k in keys.items() if text != respell(text, table) in keys}
    return settled


def _parents(source: Source) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(source.tree) for child in ast.iter_child_nodes(node)}


def _are_listed_files(source: Source, nodes: Sequence[ast.expr]) -> bool:
    parents = _parents(source)
    for node in nodes:
        call = parents[node]
        is_item = isinstance(call, ast.List)
        while not isinstance(call, ast.Call | ast.Module):
            call = parents[call]
        rule = getattr(getattr(call, "func", None), "id", "")
        if not is_item or rule not in ("exports_files", "filegroup", "glob"):
            return False
    return True


def _removals(source: Source, nodes: Sequence[ast.expr], drops_attribute: bool) -> Iterator[Edit]:
    """Removes the list items, or the arguments, that hold these literals."""
    parents = _parents(source)
    doomed: dict[ast.List | ast.Tuple | ast.Call, list[ast.expr | ast.keyword]] = {}
    for node in nodes:
        item: ast.AST = node
        while not isinstance(parents[item], ast.List | ast.Tuple | ast.stmt) and (
            getattr(item, "arg", "") not in PATCH_ATTRIBUTES
        ):
            item = parents[item]
        holder, items = parents[item], [item]
        if isinstance(holder, ast.Assign) and isinstance(name := holder.targets[0], ast.Name):
            # A constant names the patch, so the lists hold the constant.
            items = [n for n in parents if isinstance(n, ast.Name) and n.id == name.id]
            items = [each for each in items if isinstance(parents[each], ast.List)]
            if items and (holder.end_lineno or 0) == holder.lineno and holder.col_offset == 0:
                uses = sum(isinstance(n, ast.Name) and n.id == name.id for n in parents)
                if drops_attribute and uses == len(items) + 1:
                    line = holder.lineno
                    yield Edit(source.line_start(line), source.line_start(line + 1), "")
        for each in items:
            container = parents[each]
            if isinstance(container, ast.List | ast.Tuple | ast.Call):
                assert isinstance(each, ast.expr | ast.keyword)
                doomed.setdefault(container, []).append(each)
    for container, some in doomed.items():
        keyword = parents.get(container)
        call = parents.get(keyword) if keyword else None
        if (
            drops_attribute
            and isinstance(keyword, ast.keyword)
            and isinstance(call, ast.Call)
            and len(some) == len(getattr(container, "elts", ()))
            and keyword.lineno == keyword.end_lineno
        ):
            yield from remove_items(source, call, [keyword])
        else:
            yield from remove_items(source, container, some)
