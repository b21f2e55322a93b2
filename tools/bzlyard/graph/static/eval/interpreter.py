"""Evaluates Starlark files: the prelude, loads, and errors by file and line."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import starlark

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.graph import syntax
from bzlyard.graph.label import Label, package_of, repo_of, resolve
from bzlyard.graph.model import LoadError
from bzlyard.graph.static.eval import absent, taint
from bzlyard.graph.static.eval.clock import Clock
from bzlyard.graph.static.eval.host import Context, Host, user_frames
from bzlyard.graph.static.eval.prelude import GLOBALS, Prelude, parse
from bzlyard.graph.static.eval.rewrite import Doubts, rewrite
from bzlyard.graph.static.eval.text import statements, without_tabs
from bzlyard.graph.static.protocol import Settings
from bzlyard.graph.static.repositories import Repositories

_MAX_LOAD_DEPTH = 100
_MAX_CALL_DEPTH = 200
_GLOBAL_NAME = re.compile(r"^(?:def +)?([A-Za-z_]\w*) *(?:=(?!=)|\()", re.MULTILINE)
_ASSIGNED_NAMES = re.compile(r"^\(?([A-Za-z_]\w*(?:, *[A-Za-z_]\w*)*)\)? *=(?!=)", re.MULTILINE)


@dataclass
class Unit:
    """One file under evaluation, and what it has loaded."""

    label: Label
    path: str
    module: starlark.Module
    text: str = ""
    loads: set[Label] = field(default_factory=set)
    absent_loads: set[Label] = field(default_factory=set)
    doubts: Doubts = field(default_factory=lambda: Doubts({}, {}))


@dataclass(frozen=True)
class _Bzl:
    """A .bzl file's outcome. A broken one keeps its inputs, so that mending it clears the cache."""

    value: starlark.FrozenModule | UserError
    inputs: dict[str, str]
    loads: frozenset[Label]
    absent_loads: frozenset[Label]
    touched: dict[str, tuple[str, ...]]
    timed_out: bool


class Interpreter:
    """Keeps each .bzl file's module for the packages that follow."""

    def __init__(self, repositories: Repositories, settings: Settings) -> None:
        self.repositories = repositories
        self.settings = settings
        self.host = Host(repositories)
        self.fatal: dict[str, LoadError] = {}
        self.timed_out = False
        self._prelude = Prelude(self.host.functions(), settings.profile)
        self._options = starlark.EvalOptions(
            check_cancelled=self._is_late, max_callstack_size=_MAX_CALL_DEPTH
        )
        self.clock = Clock(settings.seconds)
        self._trace: Callable[[str], None] | None = None
        self._loading: list[Label] = []
        self._modules: dict[Label, _Bzl] = {}
        self._models: dict[tuple[str, str], starlark.FrozenModule] = {}
        self._substitutes: dict[tuple[str, ...], tuple[starlark.FrozenModule, frozenset[str]]] = {}

    def start_job(self, trace: Callable[[str], None] | None) -> None:
        self.repositories.tree.seen = {}
        self.timed_out = False
        self.clock.start()
        self._trace = trace

    def forget_modules(self) -> None:
        """For when the repositories have changed."""
        self._modules.clear()
        self._substitutes.clear()

    @contextmanager
    def within(self, context: Context) -> Iterator[None]:
        """Sends the calls of rules and stand-ins to `context`."""
        outer, self.host.context = self.host.context, context
        try:
            yield
        finally:
            self.host.context = outer

    def new_unit(self, label: Label, dialect: str) -> Unit:
        """`dialect` is `build`, `bzl`, `workspace` or `module`; it decides the globals."""
        module = self._prelude.new_module(dialect, package_of(label))
        return Unit(label, self.repositories.shown(label), module)

    def read(self, unit: Unit) -> str:
        """Reads a unit's file into its `text`."""
        try:
            data = self.repositories.tree.read(self.repositories.path(unit.label) or "")
        except OSError as error:
            raise UserError(f"cannot read the file: {error.strerror}", f"{unit.path}:1") from None
        unit.text = without_tabs(decode(data))
        return unit.text

    def run(self, unit: Unit, text: str, *, is_file: bool = True) -> None:
        """Evaluates `text` in a unit. Raises UserError."""
        if self._trace is None or not is_file:
            self._run(unit, text, unit.path if is_file else "<bzlyard>")
            return
        for name in _GLOBAL_NAME.findall(text):
            if name not in self._prelude.names:
                unit.module[name] = None  # A function may name a global that comes after it.
        for line, statement in statements(text):
            self._trace(f"{unit.path}:{line}")
            self._run(unit, statement, unit.path)

    def _run(self, unit: Unit, text: str, path: str) -> None:
        try:
            tree = parse(path, text)
            modules = self._load_all(unit, text, tree.loads())
            adapted = rewrite(path, text, unit.doubts)
            if adapted is not text:
                tree = parse(path, adapted)
            loader = starlark.FileLoader(modules.__getitem__)
            starlark.eval_with(self._options, unit.module, tree, GLOBALS, file_loader=loader)
        except starlark.StarlarkError as error:
            if f"--> {path}:1:1\n" in str(error) and "Parse error" in str(error)[:30]:
                syntax.parse(path, text)  # Finds the bracket that the end of the file left open.
            raise self._explain(str(error), unit.path) from None
        except (UserError, KeyboardInterrupt):
            raise
        except (RecursionError, MemoryError):
            raise UserError(
                "the file is nested too deeply or too large", f"{unit.path}:1"
            ) from None
        except BaseException as error:
            # pyo3 turns a panic, such as on a list too large to allocate, into a BaseException.
            if type(error).__name__ != "PanicException":
                raise
            os.abort()

    def _load_all(
        self, unit: Unit, text: str, loads: Sequence[starlark.AstLoad]
    ) -> dict[str, starlark.FrozenModule]:
        wanted: dict[str, dict[str, str]] = {}
        for load in loads:
            wanted.setdefault(load.module_id, {}).update(load.symbols)
        modules = {}
        for written, symbols in wanted.items():
            try:
                modules[written] = self._load(unit, written, symbols)
            except UserError as error:
                if error.location:
                    raise
                found = re.search(rf"^[^#\n]*[\"']{re.escape(written)}[\"']", text, re.MULTILINE)
                line = text.count("\n", 0, found.start() if found else 0) + 1
                message = f"cannot load {written}: {error.message}"
                raise UserError(message, f"{unit.path}:{line}") from None
        return modules

    def _load(self, unit: Unit, written: str, symbols: dict[str, str]) -> starlark.FrozenModule:
        home = package_of(unit.label)
        try:
            label = resolve(written, home, self.repositories.names_in(repo_of(home)))
        except ValueError as error:
            raise UserError(str(error)) from None
        if not label.endswith((".bzl", ".scl")):
            raise UserError("only a .bzl or .scl file can be loaded")
        for name in symbols:
            unit.doubts.stand_ins.pop(name, None)
            unit.doubts.touched.pop(name, None)
        repo = repo_of(label)
        if not repo or repo in self.repositories.own:
            return self._link(unit, label, symbols)
        module, unknown = self._substitute(label, sorted(set(symbols.values())))
        # Models come before fetched copies, which use Bazel's private API or describe one machine.
        if unknown and repo in self.repositories.fetched:
            try:
                return self._link(unit, label, symbols)
            except UserError:
                if self.timed_out:
                    raise
        unit.absent_loads.add(label)
        unit.doubts.stand_ins.update(
            {name: f"{label}%{symbol}" for name, symbol in symbols.items() if symbol in unknown}
        )
        return module

    def _link(self, unit: Unit, label: Label, symbols: dict[str, str]) -> starlark.FrozenModule:
        if label in self._loading:
            cycle = [*self._loading[self._loading.index(label) :], label]
            raise UserError(f"the loads form a cycle: {' -> '.join(cycle)}")
        if len(self._loading) >= _MAX_LOAD_DEPTH:
            raise UserError(f"loads are nested deeper than the limit of {_MAX_LOAD_DEPTH}")
        if label not in self._modules:
            self._modules[label] = self._evaluate_bzl(label)
        bzl = self._modules[label]
        self.repositories.tree.seen.update(bzl.inputs)
        self.timed_out |= bzl.timed_out
        unit.loads |= bzl.loads
        unit.absent_loads |= bzl.absent_loads
        if isinstance(bzl.value, UserError):
            raise UserError(bzl.value.message, bzl.value.location)
        unit.doubts.touched.update(
            {name: bzl.touched[symbol] for name, symbol in symbols.items() if symbol in bzl.touched}
        )
        return bzl.value

    def _evaluate_bzl(self, label: Label) -> _Bzl:
        tree = self.repositories.tree
        outer, tree.seen = tree.seen, {}
        unit, context, touched = self.new_unit(label, "bzl"), Context(package_of(label)), {}
        value: starlark.FrozenModule | UserError
        self._loading.append(label)
        try:
            try:
                text = self.read(unit)
            except UserError as error:
                raise UserError(error.message) from None  # The load is at fault, not the file.
            if fatal := self.fatal.get(unit.path):
                self.timed_out = True
                raise UserError(fatal.message, fatal.location)
            with self.within(context):
                self.run(unit, text)
                self._name_rules(unit, context, label)
            if context.uses:
                touched = taint.spread(unit.path, text, context.uses).names
            value = unit.module.freeze()
        except UserError as error:
            value = error
        finally:
            self._loading.pop()
            inputs, tree.seen = tree.seen, outer
        loads, absent_loads = frozenset({label, *unit.loads}), frozenset(unit.absent_loads)
        return _Bzl(value, inputs, loads, absent_loads, touched, self.timed_out)

    def _name_rules(self, unit: Unit, context: Context, label: Label) -> None:
        """A rule takes the name of the first global that holds it."""
        if not context.defines_rules:
            return
        assigned = ",".join(_ASSIGNED_NAMES.findall(unit.text))
        names = list(dict.fromkeys(re.findall(r"\w+", assigned)))
        while True:
            calls = "\n".join(f'_bz_export({n}, "{n}", {absent.quote(label)})' for n in names)
            try:
                self.run(unit, calls, is_file=False)
                return
            except UserError as error:
                # What looks like an assignment may be an example in a docstring.
                missing = re.search(r"`(\w+)`", error.message)
                if missing is None or missing[1] not in names:
                    raise
                names.remove(missing[1])

    def _substitute(
        self, label: Label, symbols: list[str]
    ) -> tuple[starlark.FrozenModule, frozenset[str]]:
        key = (label, *symbols)
        if key not in self._substitutes:
            source, unknown = absent.substitute(
                label, symbols, self.repositories.names, self.settings.symbols
            )
            module = starlark.Module()
            tree = parse("<bzlyard>", source)
            models = {m.module_id: self._model(m.module_id, repo_of(label)) for m in tree.loads()}
            starlark.eval(module, tree, GLOBALS, starlark.FileLoader(models.__getitem__))
            self._substitutes[key] = module.freeze(), unknown
        return self._substitutes[key]

    def _model(self, name: str, repo: str) -> starlark.FrozenModule:
        if (name, repo) not in self._models:
            module = self._prelude.new_module("model", f"@{repo}//")
            unit = Unit(f"@{repo}//:{name}", f"<{name}>", module, absent.model_source(name))
            with self.within(Context(f"@{repo}//")):
                starlark.eval(module, parse(unit.path, unit.text), GLOBALS)
            self._models[name, repo] = module.freeze()
        return self._models[name, repo]

    def _is_late(self) -> bool:
        # A .bzl file's outcome is kept for other packages, so it always gets the whole limit.
        late = self.clock.is_late(None if self._loading else self.host.context.progress)
        self.timed_out |= late
        return late

    def _explain(self, report: str, path: str) -> UserError:
        """Turns the interpreter's report into the innermost line of the user's and a cause."""
        trace, _, rest = f"\n{report}".partition("\nerror: ")
        message, place, *_ = [*re.split(r"\n *--> ", rest, maxsplit=1), ""]
        frames = [location for location, _ in user_frames(trace)]
        if place and not place.startswith("<"):
            frames.append(place.partition("\n")[0].rpartition(":")[0])
        message = re.sub(r"^(ValueError|TypeError): |, expected one of .*", "", message.strip())
        if "cancelled" in message and self.timed_out:
            message = self.clock.verdict
        elif message.startswith("Parse error"):
            message = message.replace("Parse error", "syntax error", 1)
        if len(set(frames)) > 1:
            message += f" (called from {frames[0]})"
        return UserError(message[:1000], frames[-1] if frames else f"{path}:1")
