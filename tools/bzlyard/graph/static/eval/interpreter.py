"""Evaluates Starlark files: the prelude, loads, and errors by file and line."""

import os
import re
from collections.abc import Callable, Sequence

import starlark
from msgspec import Struct, field

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode, decode_strictly
from bzlyard.graph import syntax
from bzlyard.graph.label import Label, package_of, repo_of, resolve
from bzlyard.graph.model import LoadError
from bzlyard.graph.static import layout
from bzlyard.graph.static.eval import taint
from bzlyard.graph.static.eval.clock import Clock
from bzlyard.graph.static.eval.failures import StarlarkFailure
from bzlyard.graph.static.eval.guards import guard
from bzlyard.graph.static.eval.host import FileContext, Host
from bzlyard.graph.static.eval.load_checks import load_fault
from bzlyard.graph.static.eval.prelude import GLOBALS, Prelude, parse
from bzlyard.graph.static.eval.recovery import Recovery
from bzlyard.graph.static.eval.rewrite import UnknownNames, rewrite
from bzlyard.graph.static.eval.source_cache import cached_by_source
from bzlyard.graph.static.eval.source_checks import source_refusal
from bzlyard.graph.static.eval.substitutes import Substitutes
from bzlyard.graph.static.eval.text import quote, statements, without_tabs
from bzlyard.graph.static.protocol import LoaderSettings, Profile, constants_key
from bzlyard.graph.static.repositories import Repositories

_MAX_LOAD_DEPTH = 100
_MAX_CALL_DEPTH = 200
_GLOBAL_NAME = re.compile(r"^(?:def +)?([A-Za-z_]\w*) *(?:=(?!=)|\()", re.MULTILINE)
_ASSIGNED_NAMES = re.compile(r"\(?\s*([A-Za-z_]\w*(?:,\s*[A-Za-z_]\w*)*)[,\s]*\)? *=(?!=)")


class Unit(Struct):
    """One file under evaluation, and what it has loaded."""

    label: Label
    path: str
    module: starlark.Module
    data: bytes = b""
    text: str = ""
    loads: set[Label] = field(default_factory=set)
    absent_loads: set[Label] = field(default_factory=set)
    unknown: UnknownNames = field(default_factory=lambda: UnknownNames({}, {}))
    imported: set[str] = field(default_factory=set)
    refusal: LoadError | None = None
    """The first thing that Bazel would refuse in this file or in one that it loads."""


class _Bzl(Struct, frozen=True):
    """A .bzl file's outcome. A broken one keeps its inputs, so that mending it clears the cache."""

    value: starlark.FrozenModule | UserError
    inputs: dict[str, str]
    loads: frozenset[Label]
    absent_loads: frozenset[Label]
    tainted: dict[str, tuple[str, ...]]
    timed_out: bool
    guarded: frozenset[Label]
    """Those of `loads` that were guarded when it was evaluated."""
    refusal: LoadError | None
    visibility: tuple[str, ...]
    imported: set[str]


class Interpreter:
    """Keeps each .bzl file's module for the packages that follow."""

    def __init__(self, repositories: Repositories, settings: LoaderSettings) -> None:
        self.repositories = repositories
        self.settings = settings
        self.host = Host(repositories, settings.profile)
        self.fatal: dict[str, LoadError] = {}
        self.timed_out = False
        self._prelude = Prelude(self.host.functions(), layout.bazel_version(repositories.tree))
        self._options = starlark.EvalOptions(
            check_cancelled=self._is_late, max_callstack_size=_MAX_CALL_DEPTH
        )
        self.clock = Clock(settings.seconds)
        self._trace: Callable[[str], None] | None = None
        self._loading: list[Label] = []
        self.recovery = Recovery(self.host, repositories, lambda: self.timed_out)
        self._modules: dict[Label, _Bzl] = {}
        self._substitutes = Substitutes(self._prelude, self.host, settings)

    def start_job(self, trace: Callable[[str], None] | None) -> None:
        self.repositories.tree.seen = {}
        self.timed_out = False
        self.clock.start()
        self.recovery.start_job()
        self._trace = trace

    def forget_modules(self) -> None:
        """For when the repositories have changed."""
        self._modules.clear()
        self._substitutes.forget()

    def change_profile(self, new: Profile) -> None:
        """Keeps the modules that read nothing in which the profiles differ."""
        settings, tree = self.settings, self.repositories.tree
        for table, values in ((settings.profile, new.profile), (settings.symbols, new.symbols)):
            table.clear()  # In place, since the host, the substitutes and the tree hold them too.
            table.update(values)
        tree.forget_profile()
        self._substitutes.forget()
        self._modules = {k: bzl for k, bzl in self._modules.items() if tree.is_current(bzl.inputs)}

    def new_unit(self, label: Label, dialect: str) -> Unit:
        """`dialect` is `build`, `bzl`, `workspace` or `module`; it decides the globals."""
        module = self._prelude.new_module(dialect, package_of(label))
        path = self.repositories.shown(label)
        self.host.labels.setdefault(path, set()).add(label)
        return Unit(label, path, module)

    def read(self, unit: Unit) -> str:
        """Reads a unit's file into its `text`."""
        try:
            unit.data = self.repositories.read(unit.label)
        except OSError as error:
            raise UserError(f"cannot read the file: {error.strerror}", f"{unit.path}:1") from None
        unit.text = without_tabs(decode(unit.data))
        return unit.text

    def run_file(self, unit: Unit) -> None:
        """Evaluates a whole BUILD or .bzl file that has been read, and checks its source."""
        try:
            self.run(unit, unit.text)
        except UserError as error:
            if error.message.startswith("syntax error") and error.location.startswith(unit.path):
                decode_strictly(unit.data, unit.path)  # Such as UTF-16. A stray byte does no harm.
            raise
        if self.repositories.is_in_checkout(unit.label):
            is_build_file = unit.label not in self._loading
            own = source_refusal(unit.path, unit.data, is_build_file)
            unit.refusal = own or unit.refusal

    def run(self, unit: Unit, text: str, *, is_file: bool = True) -> None:
        """Evaluates `text` in a unit. Raises UserError."""
        self.clock.note_progress()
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
            tree = _parse_discarding_value(path, text)
            modules = self._load_all(unit, text, tree.loads())
            is_guarded = unit.label in self.recovery.guarded and path == unit.path
            adapted = _adapted(path, text, *(tuple(n.items()) for n in unit.unknown), is_guarded)
            if adapted != text:
                tree = _parse_discarding_value(path, adapted)
            loader = starlark.FileLoader(modules.__getitem__)
            starlark.eval_with(self._options, unit.module, tree, GLOBALS, file_loader=loader)
        except starlark.StarlarkError as error:
            if f"--> {path}:1:1\n" in str(error) and "Parse error" in str(error)[:30]:
                syntax.parse(path, text)  # Finds the bracket that the end of the file left open.
            late = self.timed_out and "cancelled" in str(error)
            raise StarlarkFailure(str(error), unit.path, self.clock.reason * late) from None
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
                fault = _load_error(unit.path, text, written, error.message)
                raise UserError(fault.message, fault.location) from None
            if unit.refusal and not unit.refusal.location:
                unit.refusal = _load_error(unit.path, text, written, unit.refusal.message)
        return modules

    def _load(self, unit: Unit, written: str, symbols: dict[str, str]) -> starlark.FrozenModule:
        home = package_of(unit.label)
        try:
            label = resolve(written, home, self.repositories.names_in(repo_of(home)))
        except ValueError as error:
            raise UserError(str(error)) from None
        if not label.endswith((".bzl", ".scl")):
            raise UserError("only a .bzl or .scl file can be loaded")
        unit.imported.update(symbols)
        for name in symbols:
            unit.unknown.stand_ins.pop(name, None)
            unit.unknown.tainted.pop(name, None)
        repo = repo_of(label)
        if not repo or repo in self.repositories.own:
            return self._link(unit, label, symbols)
        self.repositories.tree.note(constants_key(label))
        module, unknown = self._substitutes.module(label, symbols.values(), self.repositories.names)
        # Models come before fetched copies, which use Bazel's private API or describe one machine.
        if unknown and repo in self.repositories.fetched:
            try:
                return self._link(unit, label, symbols)
            except UserError:
                if self.timed_out:
                    raise
        unit.absent_loads.add(label)
        self.recovery.note_absent_load(unit.path, label, symbols)
        unit.unknown.stand_ins.update(
            {name: f"{label}%{symbol}" for name, symbol in symbols.items() if symbol in unknown}
        )
        return module

    def _link(self, unit: Unit, label: Label, symbols: dict[str, str]) -> starlark.FrozenModule:
        if label in self._loading:
            cycle = [*self._loading[self._loading.index(label) :], label]
            raise UserError(f"the loads form a cycle: {' -> '.join(cycle)}")
        if len(self._loading) >= _MAX_LOAD_DEPTH:
            raise UserError(f"loads are nested deeper than the limit of {_MAX_LOAD_DEPTH}")
        bzl = self._modules.get(label)
        if bzl is None or (
            self.recovery.guarded and bzl.guarded != self.recovery.guarded & bzl.loads
        ):
            bzl = self._modules[label] = self._evaluate_bzl(label)
        self.repositories.tree.seen.update(bzl.inputs)
        self.timed_out |= bzl.timed_out
        unit.loads |= bzl.loads
        unit.absent_loads |= bzl.absent_loads
        if isinstance(bzl.value, UserError):
            raise UserError(bzl.value.message, bzl.value.location)
        if unit.refusal is None and self.repositories.is_in_checkout(label):
            fault = load_fault(self.repositories, label, bzl.visibility, package_of(unit.label))
            for symbol in sorted(bzl.imported.intersection(symbols.values())):
                fault = fault or f"it only loads `{symbol}` itself, which does not export it"
            unit.refusal = LoadError("", fault) if fault else bzl.refusal
        unit.unknown.tainted.update(
            {name: bzl.tainted[symbol] for name, symbol in symbols.items() if symbol in bzl.tainted}
        )
        return bzl.value

    def _evaluate_bzl(self, label: Label) -> _Bzl:
        tree = self.repositories.tree
        outer, tree.seen = tree.seen, {}
        unit, context, guarded = self.new_unit(label, "bzl"), FileContext(""), self.recovery.guarded
        tainted: dict[str, tuple[str, ...]] = {}

        def run() -> None:
            nonlocal unit, context, guarded
            if context.package:
                unit = self.new_unit(label, "bzl")
            context, guarded = FileContext(package_of(label)), self.recovery.guarded
            try:
                self.read(unit)
            except UserError as error:
                raise UserError(error.message) from None  # The load is at fault, not the file.
            if fatal := self.fatal.get(unit.path):
                self.timed_out = True
                raise UserError(fatal.message, fatal.location)
            with self.host.within(context):
                self.run_file(unit)
                self._name_rules(unit, context, label)

        value: starlark.FrozenModule | UserError
        self._loading.append(label)
        try:
            self.recovery.run(run, lambda failure: unknowns_behind(failure, unit, context))
            if context.uses:
                tainted = taint.spread(unit.path, unit.text, context.uses).names
            value = unit.module.freeze()
        except UserError as error:
            value = error
        finally:
            self._loading.pop()
            self.clock.note_progress()
            inputs, tree.seen = tree.seen, outer
        loads, absent_loads = frozenset({label, *unit.loads}), frozenset(unit.absent_loads)
        visibility = ("public",) if context.uses else context.load_visibility
        return _Bzl(
            value,
            inputs,
            loads,
            absent_loads,
            tainted,
            self.timed_out,
            guarded & loads,
            unit.refusal,
            visibility,
            unit.imported,
        )

    def _name_rules(self, unit: Unit, context: FileContext, label: Label) -> None:
        """A rule, known or not, takes the name of the first global that holds it."""
        if not context.defines_rules and not context.uses:
            return
        found = (_ASSIGNED_NAMES.match(statement) for _, statement in statements(unit.text))
        names = dict.fromkeys(re.findall(r"\w+", ",".join(each[1] for each in found if each)))
        lines = (f'{n} = _bz_export({n}, "{n}", {quote(label)})' for n in names)
        try:
            starlark.eval(unit.module, parse("<bzlyard>", "\n".join(lines)), GLOBALS)
        except starlark.StarlarkError as error:
            raise UserError(StarlarkFailure(str(error), unit.path).message) from None

    def _is_late(self) -> bool:
        # A .bzl file's outcome is kept for other packages, so it always gets the whole limit.
        late = self.clock.is_late(None if self._loading else self.host.context.progress)
        self.timed_out |= late
        return late


@cached_by_source
def _adapted(
    path: str,
    text: str,
    stand_ins: tuple[tuple[str, str], ...],
    tainted: tuple[tuple[str, tuple[str, ...]], ...],
    is_guarded: bool,
) -> str:
    """A file runs again after a failure and for each profile, and adapting it costs more."""
    adapted = rewrite(path, text, UnknownNames(dict(stand_ins), dict(tainted)), sets=is_guarded)
    return guard(path, adapted) if is_guarded else adapted


def _load_error(path: str, text: str, written: str, cause: str) -> LoadError:
    found = re.search(rf"^[^#\n]*[\"']{re.escape(written)}[\"']", text, re.MULTILINE)
    line = text.count("\n", 0, found.start() if found else 0) + 1
    return LoadError(f"{path}:{line}", f"cannot load {written}: {cause}")


def _parse_discarding_value(path: str, text: str) -> starlark.AstModule:
    """The interpreter hands Python the value of a last expression, and fails if it is not data."""
    try:
        return parse(path, f"{text}\n\nNone")
    except starlark.StarlarkError:
        return parse(path, text)  # For the error as it is in the file.


def unknowns_behind(failure: StarlarkFailure, unit: Unit, context: FileContext) -> Sequence[str]:
    """The stand-ins that the failed top-level statement of a file used, or depends on."""
    path, _, line = failure.frames[0].rpartition(":")
    if path != unit.path or not context.uses:
        return ()
    return taint.spread(unit.path, unit.text, context.uses).lines.get(int(line), ())
