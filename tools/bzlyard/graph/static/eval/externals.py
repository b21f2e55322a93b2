"""Evaluates MODULE.bazel, its extensions and WORKSPACE into the declared repositories."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.bazel.flags import is_on, values
from bzlyard.graph.label import repo_of, resolve
from bzlyard.graph.model import Externals, LoadError, Repository
from bzlyard.graph.static import layout
from bzlyard.graph.static.eval.failures import BUILT_INS, StarlarkFailure
from bzlyard.graph.static.eval.host import FileContext, user_frames
from bzlyard.graph.static.eval.interpreter import Interpreter, Unit
from bzlyard.graph.static.eval.schema import RuleClass
from bzlyard.graph.static.eval.text import quote, statements

_LABEL_ATTRIBUTES = frozenset(
    """
        patches build_file workspace_file actual requirements_lock requirements_linux
        requirements_darwin requirements_windows
    """.split()
)
_FILE_LABEL = re.compile(r"//[^\s:]*:\S+")
_EMPTY_GLOBS = "incompatible_disallow_empty_glob"
_LOCAL_KINDS = ("local_repository", "new_local_repository", "local_path_override")


def evaluate_externals(interpreter: Interpreter) -> Externals:
    return _Collector(interpreter).collect()


class _Collector(FileContext):
    """A statement that fails is reported and skipped: the repositories after it still count."""

    def __init__(self, interpreter: Interpreter) -> None:
        super().__init__("//")
        self._interpreter = interpreter
        self._repositories = interpreter.repositories
        self._tree = interpreter.repositories.tree
        self._declared: list[Repository] = []
        self._errors: list[LoadError] = []
        self._registered: list[str] = []
        self._ignored: list[str] = []
        self._defaults: dict[str, Any] = {}
        self._system = "module"
        self._module_name = ""
        self._text = ""
        self._includes: list[str] = []
        self._imports: dict[str, dict[str, str]] = {}
        """For each extension, the root's name of each repository that `use_repo` takes."""
        self._non_dev_extensions: set[str] = set()
        self._dev_tags: set[int] = set()
        """Their indexes in `_declared`."""
        self._extension = ""
        self._winners: dict[tuple[str, str], int] = {}
        self._settled = 0
        self._probed: set[str] = set()

    def collect(self) -> Externals:
        own, names = self._repositories.own, self._repositories.names
        own.update(self._interpreter.settings.mapped)
        self._tree.allow(own.values())
        flags, major = layout.default_flags(self._tree), layout.bazel_major(self._tree)
        systems = layout.systems(flags, major)
        with self._interpreter.host.within(self):
            self._run_file("//:REPO.bazel", "module")
            self._includes.append("//:MODULE.bazel")
            for label in self._includes:  # `include` adds to the list.
                self._run_file(label, "module")
            for name, path in layout.overrides(flags).items():
                self._locate(names.get(name) or name, path, is_local=True)
            self._name_module_declarations(flags)
            for extension in self._imports:
                with self._reporting():
                    self._run_extension(extension)
            self._extension = ""
            errors = len(self._errors)
            self._run_file("//:WORKSPACE.bzlmod", "workspace")
            self._system = "workspace"
            if not self._run_file("//:WORKSPACE.bazel", "workspace"):
                self._run_file("//:WORKSPACE", "workspace")
            if "workspace" not in systems:  # Its pins are still listed, but it stops nothing.
                del self._errors[errors:]
        mappings = self._read_other_modules()
        ignored = (*layout.ignored_folders(self._tree), *self._ignored)
        winners = [r for r in self._declared if r.name in own and not r.shadowed]
        made = [r for r in winners if r.kind == "new_local_repository"]
        build_files = {
            r.name: str(r.attrs["build_file"]) for r in made if r.attrs.get("build_file")
        }
        for label in build_files.values():
            self._tree.note(self._repositories.path(label) or "MODULE.bazel")
        possible = layout.possible_flags(self._tree)
        is_strict = major >= 8 or is_on(flags, _EMPTY_GLOBS)
        may_be_lenient = any(is_on([flag], _EMPTY_GLOBS) is False for flag in possible)
        return Externals(
            declared=tuple(self._declared),
            names=dict(names),
            paths=dict(own),
            registered=tuple(self._registered),
            files=tuple(sorted(p for p in self._tree.seen if p[:1] not in "/\0" and p[-1:] != "/")),
            errors=tuple(dict.fromkeys(self._errors)),
            mappings=mappings,
            ignored=ignored,
            nested=tuple(
                own[r.name]
                for r in winners
                if (r.kind, r.system) == ("local_repository", "workspace")
                and "module" not in systems
            ),
            deleted_packages=layout.deleted_packages(flags),
            defaults=self._defaults,
            build_files=build_files,
            build_texts={
                r.name: str(r.attrs.get("build_file_content", ""))
                for r in made
                if r.name not in build_files
            },
            systems=systems,
            registries=tuple(values(flags, "registry")),
            bazel_major=major,
            refuses_empty_globs=bool(is_strict and not may_be_lenient),
            autoloads=major < 9 or any(values(possible, "incompatible_autoload_externally")),
        )

    def instantiate(self, rule: RuleClass, attrs: dict[str, Any], stack: str) -> None:
        if not rule.is_repository:
            super().instantiate(rule, attrs, stack)
        if home := repo_of(rule.definition):
            # A rule that takes a label as a string calls `Label` on it, in its own repository.
            attrs = {k: v if k in rule.roles else _at_home(v, home) for k, v in attrs.items()}
        self._declare(rule.kind, attrs, stack, rule.definition, frozenset(rule.roles))

    def stand_in(self, reason: str, kind: str, attrs: dict[str, Any], stack: str) -> None:
        self.record_use([reason], stack)
        if isinstance(attrs.get("name"), str):
            kind = kind or re.split("[%.]", reason)[-1]
            self._declare(kind, attrs, stack, reason, reasons=(reason,))
        elif not reason.startswith(BUILT_INS) and not self._interpreter.host.attempts.has_failed:
            call = Repository(repo_of(reason), "call", self._system, attrs, _stack(stack), reason)
            self._declared.append(replace(call, uncertain=(reason,)))

    def tag_names(self) -> list[str]:
        """An extension's tags are not known before it is fetched, so any called name may be one."""
        return sorted(set(re.findall(r"\.\s*([A-Za-z]\w*)", self._text)))

    def existing_rule(self, name: str, stack: str) -> str:
        """Always None, so that a guarded declaration still shows, marked as shadowed."""
        self._probed.add(name)
        return "null"

    def existing_rules(self, stack: str) -> str:
        here = self._extension or self._system
        winners = (self._declared[i] for (scope, _), i in self._winners.items() if scope == here)
        return json.dumps({r.name: r.attrs | {"name": r.name, "kind": r.kind} for r in winners})

    def directive(self, kind: str, encoded: str, stack: str) -> None:
        args, attrs = msgspec.json.decode(encoded)
        names = self._repositories.names
        _check_names(kind, args, attrs)
        if kind in ("module", "workspace"):
            self._module_name = self._module_name or attrs.get("name", "")
            names.update({attrs[key]: "" for key in ("name", "repo_name") if attrs.get(key)})
        elif kind == "register":
            self._registered += map(str, args)
        elif kind == "repo":
            self._defaults.update(attrs)
        elif kind == "ignore_directories":
            self._ignored += map(str, args[0])
        elif kind == "include":
            if (label := self._resolve(args[0])) not in self._includes:
                self._includes.append(label)
        elif kind == "use_extension":
            self._imports.setdefault(extension := self._symbol(*args[1:]), {})
            if not args[0]:
                self._non_dev_extensions.add(extension)
        elif kind == "use_repo":
            imports = {name: name for name in args[0]} | {v: k for k, v in attrs.items()}
            self._imports[self._symbol(*args[1:])].update(imports)
        elif kind == "use_repo_rule":
            self._declare(args[1], attrs, stack, self._symbol(*args))
        elif kind == "tag":
            attrs = self._canonical(attrs, _LABEL_ATTRIBUTES) | {"@tag": args[0]}
            tag = Repository("", "tag", "module", attrs, _stack(stack), self._symbol(*args[2:]))
            if args[1]:
                self._dev_tags.add(len(self._declared))
            self._declared.append(tag)
        elif kind == "bazel_dep" or kind.endswith("_override"):
            module = attrs.get("name") or attrs.get("module_name") or ""
            if attrs.get("repo_name") and attrs["repo_name"] != module:
                names[module] = attrs["repo_name"]
            attrs = self._canonical(attrs, _LABEL_ATTRIBUTES)
            self._declared.append(Repository(module, kind, "module", attrs, _stack(stack)))
        else:
            self._declare(kind, attrs, stack)

    def _run_file(self, label: str, dialect: str) -> bool:
        """Runs one statement at a time, since a load may name a repository declared above it."""
        unit = self._interpreter.new_unit(label, dialect)
        if self._tree.stamp(unit.path).startswith("error") and label not in self._includes[1:]:
            self._tree.seen[unit.path] = self._tree.stamp(unit.path)
            return False
        self._text = ""
        with self._reporting():
            self._text = self._interpreter.read(unit)
        fatal = self._interpreter.fatal.get(unit.path)
        loads: list[str] = []
        for line, statement in statements(self._text):
            if fatal and fatal.location == f"{unit.path}:{line}":
                self._errors.append(fatal)
                self._interpreter.timed_out = True
            if self._interpreter.timed_out:
                break
            statement = "\n" * (line - 1) + statement
            with self._reporting():
                if statement.lstrip().startswith("load"):
                    self._settled = len(self._declared)
                    self._interpreter.run(unit, statement)
                    loads.append(statement)
                else:
                    self._run_statement(unit, statement, loads)
        return True

    def _run_statement(
        self, unit: Unit, text: str, loads: Sequence[str] = (), is_file: bool = True
    ) -> None:
        """Goes on past what unknown values break, and marks what is then declared as uncertain."""
        declared, winners, registered = self._declared[:], dict(self._winners), self._registered[:]
        reasons: list[str] = []

        def run() -> None:
            self.uses = {}
            if reasons:
                self._declared[:], self._registered[:] = declared, registered
                self._winners = dict(winners)
                for load in loads:  # Their files may be guarded by now.
                    self._interpreter.run(unit, load)
            self._interpreter.run(unit, text, is_file=is_file)

        def unknowns(_: StarlarkFailure) -> Sequence[str]:
            reasons[:] = sorted(set().union(*self.uses.values()))
            return reasons

        self._interpreter.recovery.run(run, unknowns)
        for index in range(len(declared), len(self._declared)) if reasons else ():
            self._declared[index] = replace(self._declared[index], uncertain=tuple(reasons))

    def _read_other_modules(self) -> dict[str, dict[str, str]]:
        """Registers the readable modules' toolchains; returns how each repository spells others."""
        names = self._repositories.names
        spellings = {
            r.name: r.repo_mapping for r in self._declared if r.repo_mapping and not r.shadowed
        }
        for repo, folder in self._repositories.own.items():
            module = layout.read_module_file(self._tree, folder)
            spellings.setdefault(repo, {}).update(module.spellings)
            self._registered += (f"@{repo}{p}" for p in module.registered if p.startswith("//"))
        return {
            repo: {spelling: names.get(name, name) for spelling, name in mapping.items()}
            for repo, mapping in spellings.items()
            if mapping
        }

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self._errors.append(LoadError(error.location, error.message))

    def _name_module_declarations(self, flags: Sequence[str]) -> None:
        """Applies the names that `repo_name` and `use_repo` chose, wherever those stood."""
        for index, declared in enumerate(self._declared):
            if declared.kind == "tag":
                provides = tuple(self._imports[declared.definition].values())
                named = [declared.attrs.get(key) for key in ("hub_name", "name")]
                fallback = provides[0] if provides else repo_of(declared.definition)
                name = next((name for name in named if name in provides), fallback)
                self._declared[index] = replace(declared, name=name, provides=provides)
            elif declared.kind == "bazel_dep" or declared.kind.endswith("_override"):
                name = self._repositories.names.get(declared.name) or declared.name
                self._declared[index] = replace(declared, name=name)
                self._locate_declared(self._declared[index])
        overridden = {r.name for r in self._declared if r.kind.endswith("_override")}
        for dep in (
            r for r in self._declared if r.kind == "bazel_dep" and r.name not in overridden
        ):
            module, version = dep.attrs.get("name", ""), str(dep.attrs.get("version", ""))
            if folder := layout.registry_folder(self._tree, flags, module, version):
                self._locate(dep.name, folder, is_local=True)

    def _run_extension(self, extension: str) -> None:
        file, _, symbol = extension.partition("%")
        if self._repositories.path(file) is None:
            return
        self._extension, self._settled = extension, len(self._declared)
        tags = [
            [
                r.attrs["@tag"],
                {key: value for key, value in r.attrs.items() if key != "@tag"},
                index in self._dev_tags,
            ]
            for index, r in enumerate(self._declared)
            if r.kind == "tag" and r.definition == extension
        ]
        is_only_dev = extension not in self._non_dev_extensions
        source = (
            f"load({quote(file)}, extension = {quote(symbol)})\n"
            f"tags = json.decode({quote(json.dumps(tags))})\n"
            f"run_extension(extension, {quote(self._module_name)}, tags, {is_only_dev})"
        )
        unit = self._interpreter.new_unit("//:MODULE.bazel", "workspace")
        self._run_statement(unit, source, is_file=False)

    def _declare(
        self,
        kind: str,
        attrs: dict[str, Any],
        stack: str,
        definition: str = "",
        labels: frozenset[str] = _LABEL_ATTRIBUTES,
        reasons: tuple[str, ...] = (),
    ) -> None:
        name = attrs.pop("name", None)
        if not isinstance(name, str):
            raise ValueError(f"{kind} needs a `name` that is a string")
        key = ("bind" if kind == "bind" else self._extension or self._system, name)
        earlier = self._winners.get(key)
        # In WORKSPACE the last declaration before a `load` wins, unless a guard looked first.
        loses = earlier is not None and (earlier < self._settled or name in self._probed)
        if not loses:
            if earlier is not None:
                self._declared[earlier] = replace(self._declared[earlier], shadowed=True)
            self._winners[key] = len(self._declared)
        self._probed.discard(name)
        name = self._imports.get(self._extension, {}).get(name, name)
        attrs = self._canonical(attrs, labels)
        declared = Repository(name, kind, self._system, attrs, _stack(stack), definition)
        self._declared.append(replace(declared, shadowed=loses, uncertain=reasons))
        if not loses:
            self._locate_declared(declared)

    def _locate_declared(self, declared: Repository) -> None:
        """A repository with a `path` to a folder and nothing to download is vendored there."""
        path = declared.attrs.get("path") or declared.attrs.get("relpath")
        if path and isinstance(path, str) and not {"url", "urls", "remote"} & declared.attrs.keys():
            self._locate(declared.name, path, declared.kind in _LOCAL_KINDS)

    def _locate(self, name: str, path: str, is_local: bool) -> None:
        """Makes a folder readable as a repository. `is_local`: Bazel is known to read it so."""
        real = os.path.realpath(os.path.join(self._tree.root, path.replace("\0", "")))
        if real == self._tree.root:
            self._repositories.names.setdefault(name, "")
            return
        folder = real.removeprefix(self._tree.root + "/")
        if os.path.isabs(folder):
            # The checkout is untrusted, so outside it only a real repository becomes readable.
            if not is_local or not layout.is_repository(real):
                return
            self._tree.allow([folder])
        if self._tree.entries(folder):
            self._repositories.own.setdefault(name, folder)

    def _canonical(self, attrs: dict[str, Any], labels: frozenset[str]) -> dict[str, Any]:
        def convert(value: Any, is_label: bool) -> Any:
            if isinstance(value, list):
                return [convert(item, is_label) for item in value]
            if isinstance(value, dict):
                return {convert(key, False): convert(item, False) for key, item in value.items()}
            if isinstance(value, str) and value and (is_label or value.startswith("@@")):
                return self._resolve(value)
            return value

        return {k: convert(value, k in labels) for k, value in attrs.items() if value is not None}

    def _resolve(self, text: str) -> str:
        return resolve(text, "//", self._repositories.names)

    def _symbol(self, file: str, name: str) -> str:
        return f"{self._resolve(file)}%{name}"


def _at_home(value: Any, repo: str) -> Any:
    if isinstance(value, list):
        return [_at_home(item, repo) for item in value]
    if isinstance(value, dict):
        return {_at_home(key, repo): _at_home(item, repo) for key, item in value.items()}
    return f"@{repo}{value}" if isinstance(value, str) and _FILE_LABEL.fullmatch(value) else value


def _check_names(kind: str, args: list[Any], attrs: dict[str, Any]) -> None:
    if kind == "use_repo":
        names = [*args[0], *attrs.values()]
    else:
        keys = () if kind == "tag" else ("name", "module_name", "repo_name")
        names = [attrs[key] for key in keys if attrs.get(key) is not None]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"{kind} needs names that are strings")


def _stack(stack: str) -> tuple[str, ...]:
    return tuple(location for location, _ in user_frames(stack))
