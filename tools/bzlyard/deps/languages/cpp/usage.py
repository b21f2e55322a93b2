"""The includes of a C++ target, and how surely each is compiled."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from bzlyard.deps.languages.cpp import options
from bzlyard.deps.languages.cpp.conditions import Macros, evaluate
from bzlyard.deps.languages.cpp.files import COMPILED, HEADERS, SOURCE_ATTRIBUTES, is_prebuilt
from bzlyard.deps.languages.cpp.preprocessor import (
    ANGLED,
    COMPUTED,
    OVERRIDABLE,
    PROBED,
    QUOTED,
    scan,
)
from bzlyard.deps.languages.cpp.provides import roots_of, spellings_of
from bzlyard.deps.languages.cpp.systems import can_select_on_system, system_branches
from bzlyard.deps.languages.interface import CallFacts, LanguageContext
from bzlyard.deps.model import (
    IF_REACHED,
    IF_UNREACHED,
    OPTIONAL,
    REQUIRED,
    Attrs,
    Import,
    Usage,
    Use,
)
from bzlyard.deps.sources import SourceFile, beneath, strings
from bzlyard.graph import selects
from bzlyard.graph.model import Target

ALL_DEPS = ("deps", "implementation_deps")


def usage_of(target: Target, attrs: Attrs, context: LanguageContext) -> Usage:
    usage = Usage(is_bundle=bool(attrs.get("linkshared")))  # A shared object ships what it links.
    roles: dict[SourceFile, str] = {}
    for attribute in SOURCE_ATTRIBUTES:
        if attribute in attrs:
            files, rules = context.expander.files(attrs[attribute])
            roles |= {file: attribute for file in files if not is_prebuilt(file.key)}
            usage.incomplete_reason = "unread-source" if rules else usage.incomplete_reason
    keys, roots = [file.key for file in roles], roots_of(target, attrs)
    usage.own = {*keys, *(f"/{key}" for key in keys), *spellings_of(target, attrs, keys, roots)}
    includes = _Includes(attrs, context, usage, roots)
    textual = {
        file: role
        for file, role in roles.items()
        if role == "textual_hdrs" or not file.key.endswith(COMPILED + HEADERS)
    }
    for file, role in roles.items():
        if file not in textual:
            includes.add(file, _attributes_for(role), REQUIRED)
    # Bazel compiles no textual header alone: only an include makes it part of this target.
    waiting = {file.key: file for file in textual}
    for use in usage.uses if waiting else ():  # The list grows meanwhile.
        for key in use.keys if use.demand == REQUIRED else ():
            if reached := waiting.pop(key.lstrip("/"), None):
                includes.add(reached, _attributes_for(textual.pop(reached)), REQUIRED)
    for file, role in textual.items():
        demand = IF_UNREACHED if file.key.endswith(HEADERS) else OPTIONAL
        includes.add(file, _attributes_for(role), demand)
    includes.add_forced()
    return usage


def _attributes_for(role: str) -> tuple[str, ...]:
    """The attributes that can satisfy the includes of a file in `srcs`, `hdrs` or the like."""
    return ALL_DEPS if role == "srcs" else ("deps",)


def has_no_layering_check(call: CallFacts) -> bool:
    own, inherited = (strings(a.get("features")) for a in (call.attrs, call.package_defaults))
    return "-layering_check" in own or (
        "-layering_check" in inherited and "layering_check" not in own
    )


class _Includes:
    """Turns the includes of one target's files into uses."""

    def __init__(
        self, attrs: Attrs, context: LanguageContext, usage: Usage, roots: Sequence[str]
    ) -> None:
        self._attrs, self._context, self._usage = attrs, context, usage
        own = (text for name in options.ATTRIBUTES for text in strings(attrs.get(name)))
        shared = (context.rc[name].possible for name in options.RC_FLAGS)
        self._options = options.parse_options(" ".join(own), *shared)
        self._folders = list(dict.fromkeys((*roots, *self._options.folders)))
        if any("$" in text for text in (*self._folders, *self._options.forced)):
            usage.incomplete_reason = "computed-import"

    def add(self, file: SourceFile, attributes: tuple[str, ...], most: int) -> None:
        """Adds the includes of a file. `most` is the highest demand that one may have."""
        includes = self._context.reader.imports(file.path, scan)
        if includes is None:
            self._usage.incomplete_reason = "unread-source"
            return
        self._usage.paths.append(file.path)
        folder = file.key.rpartition("/")[0]
        here = f"/{folder}/" if folder else "/"
        uses, path, branch, is_plain = self._usage.uses, file.path, file.branch, not self._folders
        for include in includes:
            line = include.line
            if is_plain and include.form == QUOTED and not include.conditions:
                keys, text = _quoted(here, include.name)
                uses.append(Use(keys, text, path, line, most, attributes, branch))
                continue
            for name, form, demand in self._meanings(include, most):
                keys = self._keys(name, None if form == ANGLED else here)
                text = f"<{name}>" if form == ANGLED else f'"{name}"'
                branches = self._system_branches(include, file) if demand == REQUIRED else []
                if include.conditions and not branches:
                    demand = _lesser(demand, self._demand(include.conditions, file))
                for each in branches or [branch]:
                    uses.append(Use(keys, text, path, line, demand, attributes, each, form > 0))

    def add_forced(self) -> None:
        """Adds the headers that `-include` names."""
        for name in self._options.forced:
            self._usage.uses.append(Use(self._keys(name, None), "", "", 0, OPTIONAL, ALL_DEPS))

    def _keys(self, name: str, here: str | None) -> tuple[str, ...]:
        searched = (f"/{beneath(folder, name)}" for folder in self._folders)
        return _normalised((*([here + name] if here else ()), *searched, name))

    def _meanings(self, include: Import, most: int) -> Iterator[tuple[str, int, int]]:
        """The name, the form and the demand of each header that an include may stand for."""
        if include.form not in (COMPUTED, OVERRIDABLE):
            yield include.name, include.form, OPTIONAL if include.form == PROBED else most
            return
        certain = self._certain_macros.get(include.name)
        if certain is None and include.form == COMPUTED:
            self._usage.incomplete_reason = "computed-import"
        for name, value in self._possible_macros:
            text = value.replace("\\", "").strip("'") if name == include.name else None
            if text and len(text) > 2 and text[0] + text[-1] in ('""', "<>"):
                demand = most if value == certain else OPTIONAL
                yield text[1:-1], QUOTED if text[0] == '"' else ANGLED, demand
            elif text is not None:
                self._usage.incomplete_reason = "computed-import"

    def _system_branches(self, include: Import, file: SourceFile) -> list[tuple[str, ...]]:
        if not include.conditions or file.branch or "target_compatible_with" in self._attrs:
            return []
        branches = system_branches(include.conditions, self._macros_in(file))
        externals = self._context.expander.graph.externals
        return branches if branches and can_select_on_system(externals) else []

    def _demand(self, conditions: Sequence[str], file: SourceFile) -> int:
        macros = self._macros_in(file)
        if all(evaluate(condition, macros) for condition in conditions):
            return REQUIRED
        is_default = all(evaluate(condition, macros, closed=True) for condition in conditions)
        return IF_REACHED if is_default else OPTIONAL

    def _macros_in(self, file: SourceFile) -> Macros:
        if file.key.endswith((".c", ".m", ".S")):
            return self._certain_macros
        return {"__cplusplus": "__cplusplus", **self._certain_macros}

    @cached_property
    def _certain_macros(self) -> dict[str, str]:
        """The macros that the command line defines in every configuration."""
        self._usage.reads_deps = True
        provides = self._context.provides
        fixed = {
            name: strings(selects.always(self._attrs.get(name)))
            for name in ("defines", "local_defines", "copts", *ALL_DEPS)
        }
        deps = [dep for name in ALL_DEPS for dep in fixed[name] if dep in provides]
        flags = options.parse_options(self._context.rc["copt"].always, " ".join(fixed["copts"]))
        inherited = (text for dep in deps for text in provides[dep].defines)
        return dict(
            _macros((*inherited, *fixed["defines"], *fixed["local_defines"], *flags.defines))
        )

    @cached_property
    def _possible_macros(self) -> list[tuple[str, str]]:
        own = (strings(self._attrs.get(name)) for name in ("defines", "local_defines"))
        texts = (*self._options.defines, *(text for some in own for text in some))
        return list(dict.fromkeys((*self._certain_macros.items(), *_macros(texts))))


def _macros(defines: Iterable[str]) -> Iterator[tuple[str, str]]:
    for name, equals, value in (text.partition("=") for text in defines):
        yield name, value if equals else "1"


def _lesser(one: int, other: int) -> int:
    return min(one, other) if REQUIRED in (one, other) else OPTIONAL


@lru_cache(maxsize=2**12)
def _quoted(here: str, name: str) -> tuple[tuple[str, ...], str]:
    """The keys and the text of a plain include. The files of a folder repeat most of theirs."""
    return _normalised((here + name, name)), f'"{name}"'


def _normalised(keys: tuple[str, ...]) -> tuple[str, ...]:
    """The last key is the include's name, which says whether they need it."""
    name = keys[-1]
    if not ("./" in name or "//" in name or name.startswith("external/")):
        return keys
    paths = ((key, options.in_repository(beneath("", key.lstrip("/")))) for key in keys)
    return tuple(f"/{path}" if key[0] == "/" else path for key, path in paths)
