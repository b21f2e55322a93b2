"""What the build does with a source file.

A trace shows what code did while a test ran. It says nothing of code that a generator ran during
the build, or of a file that was compiled some other way or used as data.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

from msgspec.json import encode

from bzlyard.graph import selects
from bzlyard.graph.label import Label, package_id, package_of, repo_of
from bzlyard.graph.model import Graph, Target
from bzlyard.graph.walks import reachable
from bzlyard.trace.sources.outline import is_cpp, is_python

_CC = frozenset({"cc_binary", "cc_library", "cc_test"})
_PROGRAMS = frozenset({"cc_binary", "cc_shared_library", "cc_test"})
_LINKED = ("srcs", "textual_hdrs", "deps", "implementation_deps")
_PYTHON = frozenset({"py_binary", "py_library", "py_test"})
_GROUPS = frozenset({"alias", "filegroup"})
# These link, list or launch what they depend on, and run none of it during the build.
_CARRIERS = frozenset(
    """alias build_test cc_binary cc_import cc_library cc_shared_library cc_test filegroup
    native_binary native_test py_binary py_library py_test sh_binary sh_library sh_test
    test_suite""".split()
)
_BLIND = _CARRIERS | {"config_setting", "genrule", "package_group"}
"""The rules that are known not to look at visibility."""
_SOURCE_ATTRIBUTES = ("srcs", "hdrs", "textual_hdrs", "main")
_ACTS = re.compile(
    r"\b(?:run|run_shell|expand_template|map_directory|transition)\b\s*\("
    r"|\bcc_common\.(?:compile|link|create_linking_context_from)|\bcompilation_context\b"
)
_LOAD = re.compile(r"""^load\(\s*["']([^"']+)""", re.MULTILINE)
_HARMLESS_LOAD = re.compile(r"@(?:bazel_skylib//lib|rules_cc|rules_python|rules_shell)\b")
_FOR_A_DEVICE = re.compile(rb"-x\W{0,5}(?:cuda|hip|rocm)|-fsycl|--offload-arch|--cuda-gpu-arch")
_ALLOWS_UNDEFINED = re.compile(rb"(?<!no-)allow-shlib-undefined|unresolved-symbols|dynamic_lookup")
_REFUSES_UNDEFINED = re.compile(rb"-z[, ]?defs|--no-undefined\b(?!-)")
FORCED_INCLUDE = re.compile(rb"""[\s"=,@]--?(?:include|imacros)(?!_)""")


class Uses(NamedTuple):
    carriers: set[Label]
    """The targets that hold the sources as code, down to the tests."""
    unseen: dict[Label, str]
    """The targets that use them in a way that no trace shows."""


class Linked(NamedTuple):
    """What goes into a program by way of one target."""

    maybe: Sequence[Label] = ()
    surely: Sequence[Label] = ()
    """The libraries that no `select` decides on."""
    whole: Sequence[Label] = ()
    """The sources that are linked whether or not something refers to them."""


class Consumers:
    """The reverse edges of a graph. `read` gives the text of a file of the checkout."""

    def __init__(self, graph: Graph, read: Callable[[str], bytes | None]) -> None:
        self._graph, self._read = graph, read
        self._users: dict[Label, list[Label]] = defaultdict(list)
        for target in graph.targets.values():
            for dep in target.deps:
                self._users[dep].append(target.label)
            self._users[target.label] += target.outs
        self._has_actions = cache(self._defines_actions)
        self._textual_headers = cache(lambda label: _textual_headers(graph.targets[label]))

    def labels(self, path: str) -> list[Label]:
        """The labels under which targets use a file. A vendored repository has its own."""
        found: list[Label] = []
        for repo, folder in (("", ""), *self._graph.externals.paths.items()):
            if folder in ("", ".") or path.startswith(f"{folder}/"):
                parts = (path[len(folder) + 1 :] if folder not in ("", ".") else path).split("/")
                for cut in range(len(parts) + 1):
                    package = package_id(repo, "/".join(parts[:cut]))
                    # A target may take a whole folder as a source.
                    names = ("/".join(parts[cut:end]) or "." for end in range(cut, len(parts) + 1))
                    found += (f"{package}:{name}" for name in names)
        return [k for k in found if k in self._users and k not in self._graph.targets]

    def owners(self, path: str) -> list[Target]:
        return [self._graph.targets[user] for k in self.labels(path) for user in self._users[k]]

    def dependents(self, seeds: Mapping[Label, str]) -> dict[Label, str]:
        """The seeds and all that depends on them, each with the reason of a nearest seed."""
        found, queue = dict(seeds), deque(seeds)
        while queue:
            label = queue.popleft()
            for user in self._users.get(label, ()):
                if user not in found:
                    found[user] = found[label]
                    queue.append(user)
        return found

    def is_program(self, label: Label) -> bool:
        return label in self._graph.targets and self._graph.targets[label].kind in _PROGRAMS

    def is_linked_on_demand(self, path: str) -> bool:
        """Whether a linker may leave a source out because nothing refers to it."""
        return not all(map(_links_whole, self.owners(path)))

    def path(self, label: Label) -> str:
        """Of a source file of the checkout; empty for anything else."""
        return "" if label in self._graph.targets else self._graph.checkout_path(label) or ""

    def linked_into(self, label: Label) -> Linked:
        target = self._graph.targets.get(label)
        if target is None or target.kind not in _CC:
            return Linked(target.deps if target else ())
        attrs, targets = target.attrs, self._graph.targets
        maybe = [k for name in _LINKED for k in selects.flatten(attrs.get(name))]
        plain = {name: selects.always(attrs.get(name)) for name in _LINKED}
        deps = (*plain["deps"], *plain["implementation_deps"])
        libraries = [k for k in deps if k in targets and targets[k].kind == "cc_library"]
        return Linked(maybe, libraries, plain["srcs"] if _links_whole(target) else ())

    @cached_property
    def unread_code(self) -> dict[Label, Label]:
        """For each target that may link code of another repository or a generator, that code."""
        graph, found = self._graph, {}
        for target in (each for each in graph.targets.values() if each.kind in _CC | _PROGRAMS):
            attrs = target.attrs
            for label in (k for name in _LINKED for k in selects.flatten(attrs.get(name))):
                used = graph.targets.get(label)
                is_source = not used and label not in graph.generated and is_cpp(label)
                if repo_of(label) or not (is_source or (used and used.kind in (*_CC, "alias"))):
                    found[target.label] = label
        aliases = (each for each in graph.targets.values() if each.kind == "alias")
        found |= {each.label: dep for each in aliases for dep in each.deps if repo_of(dep)}
        return self.dependents(found)

    def latest(self, times: Mapping[Label, float]) -> dict[Label, float]:
        """For each target, the latest of its own time and those of all that it depends on."""
        found: dict[Label, float] = {}

        def undated_users(label: Label) -> list[Label]:
            return [user for user in self._users.get(label, ()) if user not in found]

        for start in sorted(times, key=times.__getitem__, reverse=True):
            if start not in found:
                found.update(dict.fromkeys(list(reachable([start], undated_users)), times[start]))
        return found

    def uses(self, paths: Iterable[str], objects: Callable[[Target], str] = lambda _: "") -> Uses:
        """Follows sources through the rules that pass code on. `objects` may distrust more."""
        uses = Uses(set(), {})
        queue: deque[tuple[Label, str]] = deque()
        for path in paths:
            for label, is_traced in self._readers(path):
                if is_traced:
                    queue.append((label, path))
                else:
                    uses.unseen.setdefault(label, f"{label} uses {path} other than as traced code")
        while queue:
            label, path = queue.popleft()
            if label in uses.carriers or label in uses.unseen:
                continue
            if (target := self._graph.targets.get(label)) is None:
                uses.carriers.add(label)
            elif not self._carries(target):
                uses.unseen[label] = f"{label}, a {target.kind}, may run {path} during the build"
            elif objection := objects(target):
                uses.unseen[label] = f"{label} depends on {path}, and {objection}"
            else:
                uses.carriers.add(label)
            if label in uses.carriers:
                queue += ((user, path) for user in self._users.get(label, ()))
        return uses

    def uses_of_access(self, labels: Iterable[Label]) -> Uses:
        """Follows targets whose visibility changed. Only a query or Starlark code can read it."""
        uses, targets = Uses(set(), {}), self._graph.targets
        for label, start in self.dependents({label: label for label in labels}).items():
            target = targets.get(label)
            if target and (target.uncertain or self._is_own(target) or target.kind not in _BLIND):
                uses.unseen[label] = f"{label}, a {target.kind}, may read who can use {start}"
            else:
                uses.carriers.add(label)
        return uses

    def untraced_compilation(self, target: Target) -> str:
        """Why a target may hold copies of a header's functions that record nothing."""
        if target.kind not in _CC:
            return ""
        if repo_of(target.label):
            return "other repositories are not traced"
        if _FOR_A_DEVICE.search(target.encoded_attrs):
            return "it is compiled for a device"
        pattern = re.compile(r"\.(?:cu|cuh|hip|cl|m|mm|[sS])(?:\.\w+)?$|[:/]external/")
        unseen = next(filter(pattern.search, _sources(target)), "")
        return unseen and f"{unseen} is not traced"

    def unknown_includes(self, target: Target) -> str:
        """Why a trace's list of who includes what may not hold for a target."""
        if target.kind not in _CC:
            return ""
        if target.attrs.get("include_prefix") or FORCED_INCLUDE.search(target.encoded_attrs):
            return "its flags change what is included"
        graph = self._graph
        libraries = filter(graph.targets.__contains__, target.deps)
        # A textual header is compiled with the dependencies of its includer, not with its own.
        textual = (label for each in libraries for label in self._textual_headers(each))
        for label in chain(_sources(target), textual):
            if label in graph.targets or label in graph.generated or not is_cpp(label):
                return f"the includes of {label} are not known"
        return self.untraced_compilation(target)

    @staticmethod
    def late_linking(target: Target) -> str:
        """Why a target may build with an undefined symbol, and then fail whoever loads it."""
        attrs = target.encoded_attrs
        is_shared = target.kind == "cc_shared_library" or (
            target.kind == "cc_binary" and target.attrs.get("linkshared")
        )
        is_late = _ALLOWS_UNDEFINED.search(attrs) or (
            is_shared and not _REFUSES_UNDEFINED.search(attrs)
        )
        return "a symbol that it lacks shows only when it is loaded" if is_late else ""

    def _readers(self, path: str) -> Iterator[tuple[Label, bool]]:
        """Who gets a file's text, and whether they only compile it, in a way that is traced."""
        targets, name = self._graph.targets, path.rpartition("/")[2]
        kinds = _PYTHON if is_python(path) else _CC

        def groups(label: Label) -> list[Label]:
            return [k for k in self._users.get(label, ()) if targets[k].kind in _GROUPS]

        for file in self.labels(path):
            is_own = not repo_of(file) and file.endswith(name) and "/external/" not in f"/{path}"
            for label in reachable([file], groups):
                for target in (targets[user] for user in self._users.get(label, ())):
                    if target.kind not in _GROUPS:
                        is_source = is_own and target.kind in kinds and _is_source(label, target)
                        yield target.label, is_source and not self._is_untraced_owner(target)

    def _is_untraced_owner(self, target: Target) -> bool:
        return target.kind in _CC and bool(
            repo_of(target.label) or _FOR_A_DEVICE.search(target.encoded_attrs)
        )

    def _carries(self, target: Target) -> bool:
        if target.kind == "filegroup" and target.attrs.get("output_group"):
            return False  # One group holds a library's sources.
        if self._is_own(target):
            return not self._has_actions(target.definition.partition("%")[0])
        return target.kind in _CARRIERS

    def _is_own(self, target: Target) -> bool:
        """Whether the checkout defines a target's rule."""
        file = target.definition.partition("%")[0]
        return bool(file) and self._graph.checkout_path(file) is not None

    def _defines_actions(self, file: Label) -> bool:
        """Whether a .bzl file, or one that it loads, could run a program or hand on a header."""
        files = [file]
        for label in files:
            path = self._graph.checkout_path(label)
            text = ((path and self._read(path)) or b"").decode(errors="replace")
            if not text or _ACTS.search(text):
                return True
            for loaded in _LOAD.findall(text):
                whole = f"{package_of(label)}{loaded}" if loaded.startswith(":") else loaded
                if whole not in files and not _HARMLESS_LOAD.match(whole):
                    files.append(whole)
        return False


def _links_whole(target: Target) -> bool:
    return target.kind in _PROGRAMS or target.attrs.get("alwayslink") in (True, 1)


def _is_source(label: Label, target: Target) -> bool:
    """Whether only attributes of sources name a file."""
    others = {name: value for name, value in target.attrs.items() if name not in _SOURCE_ATTRIBUTES}
    return label in _sources(target) and encode(label) not in encode(others)


def _textual_headers(target: Target) -> list[Label]:
    """Those that are declared so, and the `hdrs` of a library that has only fragments."""
    if target.kind != "cc_library":
        return []
    headers, textual = (selects.flatten(target.attrs.get(k)) for k in ("hdrs", "textual_hdrs"))
    return [*textual, *(() if any(map(is_cpp, headers)) else headers)]


def _sources(target: Target) -> list[Label]:
    attrs = target.attrs
    return [label for name in _SOURCE_ATTRIBUTES for label in selects.flatten(attrs.get(name))]
