"""Targets, packages, repositories and the graph that holds them."""

from collections import defaultdict
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bzlyard.graph import selects
from bzlyard.graph.label import Label, package_of, path_of, repo_of
from bzlyard.graph.walks import reachable, strong_components

T = TypeVar("T")


class Target(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A rule instance or a package group. Files are no targets here; edges may still name them."""

    label: Label
    kind: str
    location: str
    """`path:line` of the call in the BUILD file, which may be a macro's."""
    tags: tuple[str, ...] = ()
    deps: tuple[Label, ...] = ()
    """Every edge, sorted: what is named by label attributes in all `select` branches, the
    conditions, and the defaults of a Starlark rule. A `test_suite` has its tests.
    Visibility is no edge."""
    outs: tuple[Label, ...] = ()
    uncertain: tuple[str, ...] = ()
    """The stand-ins that touched this target, such as `@repo//:defs.bzl%symbol`."""
    macro: str = ""
    """The outermost macro that made it."""
    definition: str = ""
    """`//pkg:rules.bzl%name` of a Starlark rule; empty for a native or modelled one."""
    encoded_attrs: bytes = b"{}"

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that were set, less `name`, with canonical labels and package defaults.

        Decoded on each use. See `selects` for configurable values.
        """
        decoded: dict[str, Any] = msgspec.json.decode(self.encoded_attrs)
        return decoded

    @property
    def package(self) -> str:
        return package_of(self.label)

    @property
    def is_test(self) -> bool:
        return self.kind.endswith("_test")


class LoadError(msgspec.Struct, frozen=True):
    """Why a package, or a file that declares repositories, could not be read."""

    location: str
    message: str
    packages: tuple[str, ...] = ()
    """In `Graph.errors`, the packages that it stops."""


class Package(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What one BUILD file declares. A package with an `error` has no targets."""

    name: str
    build_file: str
    """Relative to the root; `external/REPO/...` in a repository outside the checkout."""
    targets: Sequence[Target] = ()
    loads: tuple[Label, ...] = ()
    """The real .bzl files that it loads, at any depth."""
    absent_loads: tuple[Label, ...] = ()
    """The loads, at any depth, that a model or a stand-in answered."""
    exports: dict[Label, tuple[Label, ...]] = {}
    """The visibility of each file in `exports_files`."""
    defaults: dict[str, Any] = {}
    """The arguments of `package()`."""
    uncertain: tuple[str, ...] = ()
    """Every stand-in that was used here. Where there is one, targets may be missing."""
    error: LoadError | None = None
    fingerprint: str = ""
    """Equal fingerprints mean equal packages. Empty where the loader cannot tell."""
    reaches: tuple[str, ...] = ()
    """The other packages that its edges and visibility name."""
    loose_deps: tuple[Label, ...] = ()
    """The labels that were given to stand-ins and are edges of no known target."""
    refusal: LoadError | None = None
    """Why Bazel would refuse the package, although its targets could be read. See `refusals`."""


class Repository(msgspec.Struct, frozen=True):
    """One declaration of an external repository, or one tag of a module extension."""

    name: str
    """As the root repository spells it. For a tag, the first repository that `use_repo` takes."""
    kind: str
    """The repository rule, `bazel_dep`, an override such as `archive_override`, `tag`, or `call`
    for a nameless call of a macro of the absent repository `name`, which may declare others."""
    system: str
    """`workspace` or `module`: which of WORKSPACE and MODULE.bazel leads to it."""
    attrs: dict[str, Any]
    stack: tuple[str, ...]
    """The calls that led to it as `path:line`, outermost first."""
    definition: str = ""
    """`//pkg:file.bzl%name` of the repository rule; for a tag, `//pkg:file.bzl%extension`, with the
    tag's name in `attrs["@tag"]`."""
    provides: tuple[str, ...] = ()
    """For a tag, all the repositories that `use_repo` takes from its extension."""
    shadowed: bool = False
    """Another declaration of the same name wins."""
    uncertain: tuple[str, ...] = ()

    @property
    def repo_mapping(self) -> dict[str, str]:
        """The attribute of that name, with no `@`."""
        given = self.attrs.get("repo_mapping")
        pairs = given.items() if isinstance(given, dict) else ()
        return {theirs.lstrip("@"): str(ours).lstrip("@") for theirs, ours in pairs}


class Externals(msgspec.Struct, frozen=True):
    """What WORKSPACE and MODULE.bazel say."""

    declared: tuple[Repository, ...] = ()
    names: dict[str, str] = {}
    """Other spellings of repository names; the root's own names map to the empty string."""
    paths: dict[str, str] = {}
    """The folder of each readable repository: relative if inside the checkout, else absolute."""
    registered: tuple[str, ...] = ()
    """The patterns given to `register_toolchains` and `register_execution_platforms`."""
    files: tuple[str, ...] = ()
    """The files of the checkout that were evaluated for this."""
    errors: tuple[LoadError, ...] = ()
    mappings: dict[str, dict[str, str]] = {}
    """For a readable repository, the root's name for each repository that it spells otherwise."""
    ignored: tuple[str, ...] = ()
    """The folders, or globs, in .bazelignore and `ignore_directories`."""
    nested: tuple[str, ...] = ()
    """The folders of `local_repository` calls, which `//...` leaves out."""
    deleted_packages: tuple[str, ...] = ()
    defaults: dict[str, Any] = {}
    """The arguments of `repo()` in REPO.bazel."""
    build_files: dict[str, str] = {}
    """For a `new_local_repository`, the label of the file that is its top BUILD file."""
    build_texts: dict[str, str] = {}
    """As `build_files`, where the declaration holds the text."""
    systems: tuple[str, ...] = ("module", "workspace")
    """Which of MODULE.bazel and WORKSPACE the pinned Bazel reads under the workspace's rc files."""
    registries: tuple[str, ...] = ()
    """As the workspace's rc files name them."""
    bazel_major: int = 0
    """From .bazelversion; 0 where that names no release."""
    refuses_empty_globs: bool = False
    autoloads: bool = True
    """Whether rules such as `cc_library` can be called with no `load`."""
    fetched: tuple[str, ...] = ()
    """The repositories in `paths` that `bzlyard fetch` brought."""
    from_bazel: tuple[str, ...] = ()
    """The repositories in `paths` that are Bazel's copies, in its output base."""


def merged_errors(errors: Iterable[tuple[str, LoadError]]) -> list[LoadError]:
    """Each of the packages' errors once, with all the packages that have it."""
    stopped: dict[LoadError, list[str]] = {}
    for package, error in errors:
        stopped.setdefault(error, []).append(package)
    return [LoadError(e.location, e.message, tuple(names)) for e, names in stopped.items()]


class _ByLabel(Mapping[Label, T]):
    """Looking a label up decodes only its package. Going through the mapping decodes them all."""

    def __init__(
        self, packages: Mapping[str, Package], index: Callable[[Package], dict[Label, T]]
    ) -> None:
        self._packages, self._index = packages, index
        self._waiting = dict(packages)
        self._known: dict[Label, T] = {}

    def get(self, label: Label, default: Any = None) -> Any:
        if (found := self._known.get(label)) is not None:
            return found
        if self._waiting and (package := self._waiting.pop(label.partition(":")[0], None)):
            self._known |= self._index(package)
            return self._known.get(label, default)
        return default

    def __getitem__(self, label: Label) -> T:
        if label not in self._known:
            self.get(label)
        return self._known[label]

    def __contains__(self, label: Any) -> bool:
        return self.get(label) is not None

    def __iter__(self) -> Iterator[Label]:
        return iter(self._whole)

    def __len__(self) -> int:
        return len(self._whole)

    def values(self) -> ValuesView[T]:
        return self._whole.values()

    def items(self) -> ItemsView[Label, T]:
        return self._whole.items()

    @cached_property
    def _whole(self) -> dict[Label, T]:
        whole: dict[Label, T] = {}
        for package in self._packages.values():
            whole |= self._index(package)
        self._known, self._waiting = whole, {}
        return whole


class Graph:
    """Loaded packages, with the indexes that analyses share."""

    def __init__(
        self, root: Path, packages: Iterable[Package], externals: Externals | None = None
    ) -> None:
        self.root = root
        self.packages = {package.name: package for package in packages}
        self.externals = externals or Externals()
        self._actuals: dict[Label, tuple[Label, ...]] = {}

    @cached_property
    def targets(self) -> Mapping[Label, Target]:
        return _ByLabel(self.packages, lambda p: {t.label: t for t in p.targets})

    @cached_property
    def generated(self) -> Mapping[Label, Label]:
        """The target that makes each generated file."""
        return _ByLabel(self.packages, lambda p: {o: t.label for t in p.targets for o in t.outs})

    @cached_property
    def dependents(self) -> Mapping[str, Sequence[Package]]:
        """For each package that is named anywhere: itself, and those whose `reaches` have it."""
        found = defaultdict(list)
        for package in self.packages.values():
            for name in (package.name, *package.reaches):
                found[name].append(package)
        return dict(found)

    def declares(self, label: Label) -> bool:
        """Whether a label is a target or a generated file."""
        return label in self.targets or label in self.generated

    @property
    def errors(self) -> list[LoadError]:
        """Why packages did not load; a broken .bzl file is named once."""
        return merged_errors((p.name, p.error) for p in self.packages.values() if p.error)

    def checkout_path(self, label: str) -> str | None:
        """The path from the root of a file label or a package; None if outside the checkout."""
        repo = repo_of(label)
        folder = self.externals.paths.get(repo) if repo else ""
        if folder is None or folder.startswith("/"):
            return None
        return f"{folder}/{path_of(label)}".strip("/")

    def disk_path(self, label: str) -> Path | None:
        """Where a file label or a package lies; None if its repository is absent."""
        repo = repo_of(label)
        folder = self.externals.paths.get(repo) if repo else ""
        return None if folder is None else self.root / folder / path_of(label)

    def actuals(self, label: Label) -> list[Label]:
        """What a label stands for once aliases are followed, over all configurations."""
        if not self._is_alias(label):
            return [label]
        known = self._actuals

        def unresolved(alias: Label) -> list[Label]:
            return [k for k in self._aliased(alias) if k not in known and self._is_alias(k)]

        # Each alias is resolved once, so that a chain of them costs no more than its length.
        for aliases in strong_components([label], unresolved) if label not in known else ():
            behind = [k for alias in sorted(aliases) for k in self._aliased(alias)]
            ends = (known.get(k, ()) if self._is_alias(k) else [k] for k in behind)
            known |= dict.fromkeys(aliases, tuple(dict.fromkeys(chain.from_iterable(ends))))
        return list(known[label])

    def alias_chains(self, labels: Iterable[Label]) -> Iterator[Label]:
        """Some labels, the aliases behind them and what those stand for, in any configuration."""
        return reachable(labels, self._aliased)

    def _is_alias(self, label: Label) -> bool:
        return (target := self.targets.get(label)) is not None and target.kind == "alias"

    def _aliased(self, label: Label) -> list[Label]:
        if not self._is_alias(label):
            return []
        return selects.flatten(self.targets[label].attrs.get("actual"))
