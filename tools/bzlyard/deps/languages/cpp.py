"""C, C++ and CUDA, by the rules of Bazel's `layering_check`."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from bzlyard.deps.analysis.sources import (
    Expander,
    File,
    beneath,
    respellings,
    strings,
    stripped_folder,
)
from bzlyard.deps.languages import proto
from bzlyard.deps.languages.conditions import Macros, evaluate
from bzlyard.deps.languages.interface import Context, Language
from bzlyard.deps.languages.preprocessor import ANGLED, COMPUTED, PROBED, QUOTED, scan
from bzlyard.deps.model import (
    IF_REACHED,
    IF_UNREACHED,
    OPTIONAL,
    REQUIRED,
    Attrs,
    Import,
    Offer,
    Usage,
    Use,
)
from bzlyard.graph import selects
from bzlyard.graph.label import Label, path_of
from bzlyard.graph.model import Target

_COMPILED = (".cc", ".cpp", ".cxx", ".c++", ".c", ".C", ".cu", ".hip", ".m", ".mm", ".S", ".cppm")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".H", ".cuh")
FRAGMENTS = (".inc", ".inl", ".ipp", ".tcc", ".def")
_BINARY = re.compile(r"\.(a|o|lo|so|lib|obj|dll|dylib|s|asm|lds?)(\.[\d.]+)?$")
_SEARCH_FLAG = re.compile(r"(?:^| )(?:-I|/I|-iquote|-isystem|-idirafter) ?(\S+)")
_FORCED_FLAG = re.compile(r"(?:^| )(?:-include|-imacros) ?(\S+)")
_DEFINE_FLAG = re.compile(r"(?:^| )-D ?(\S+)")
_OUTPUT_TREE = re.compile(r"^(?:\$\((?:GEN|BIN)DIR\)/?)?(?:external/[^/]+/?)?")
# A search is quick only if the pattern starts with a plain character, so these take the line end.
_PROTOTYPE = re.compile(
    r"\n(?:[ \t]*+extern\b|(?!return|using|typedef|static|else|template)[A-Za-z_])"
    r"[\w:<>,*&\" \t]{0,200}?[ *&](\w++) ?(?:\([^;{}]{0,500}\))?;"
)
_SELF_STARTING = re.compile(
    r"\n(?:int\s+main\s*\(|[A-Z_]*REGISTER\w*\(|(?:static |void )*__attribute__ ?\(\(constructor)"
)
_PUBLIC, _PRIVATE = ("deps",), ("deps", "implementation_deps")


def _library(target: Target, attrs: Attrs, expander: Expander) -> Offer:
    keys: list[str] = []
    opaque = False
    for attribute in ("hdrs", "textual_hdrs"):
        if attribute in attrs:
            files, rules = expander.files(attrs[attribute])
            keys += [file.key for file in files]
            for rule in rules:
                headers = _grpc_headers(rule, expander)
                keys += headers
                opaque |= not headers
    sources = [file.key for file in expander.files(attrs.get("srcs")).known]
    roots = _roots(target, attrs)
    defines = strings(attrs.get("defines"))
    is_linked = any(selects.flatten(attrs.get("alwayslink")))
    # With no code of its own, a library's link options are what it is for.
    wraps_options = not sources and bool(selects.always(attrs.get("linkopts")))
    has_code = any(key.endswith(_COMPILED) for key in sources)
    # Such as the stub of a shared library: it is linked, and the fragments serve its own code.
    is_linked |= has_code and bool(keys) and all(key.endswith(".inc") for key in keys)
    return Offer(
        "cc",
        tuple(dict.fromkeys(keys)),
        _spellings(target, attrs, keys, roots),
        tuple(key for key in sources if not key.endswith(_COMPILED)),
        roots,
        defines=tuple(strings(selects.always(attrs.get("defines")))),
        keep=is_linked or wraps_options or bool(defines) or any(map(_is_binary, sources)),
        acts=is_linked or bool(defines) or (bool(sources) and not keys),
        opaque=opaque,
        has_code=has_code,
    )


def _is_binary(key: str) -> bool:
    return not key.endswith((".cc", ".h")) and _BINARY.search(key) is not None


def _prebuilt(target: Target, attrs: Attrs, expander: Expander) -> Offer:
    offer = _library(target, attrs, expander)
    return Offer("cc", offer.files, offer.spellings, roots=offer.roots, keep=True, acts=offer.acts)


def _generated(target: Target, attrs: Attrs, expander: Expander) -> Offer:
    stems, opaque = proto.generated_stems(strings(attrs.get("deps")), expander)
    keys = tuple(stem + ending for stem in stems for ending in (".pb.h", ".proto.h"))
    return Offer("cc", keys, opaque=opaque)


def _grpc_headers(label: Label, expander: Expander) -> list[str]:
    rule = expander.target(label)
    if rule is None or rule.kind != "_generate_cc":
        return []
    stems, _ = proto.generated_stems(strings(rule.attrs.get("srcs")), expander)
    return [stem + ending for stem in stems for ending in (".grpc.pb.h", "_mock.grpc.pb.h")]


def _roots(target: Target, attrs: Attrs) -> tuple[str, ...]:
    return tuple(beneath(path_of(target.package), f) for f in strings(attrs.get("includes")))


def _spellings(
    target: Target, attrs: Attrs, keys: Sequence[str], roots: Sequence[str]
) -> dict[str, str]:
    spellings: dict[str, str] = {}
    for root in roots:
        spellings |= respellings(keys, root)
    strips, prefixes = (strings(attrs.get(a)) for a in ("strip_include_prefix", "include_prefix"))
    if any(strips) or any(prefixes):
        for strip in strips or [""]:
            for prefix in prefixes or [""]:
                folder = stripped_folder(path_of(target.package), strip)
                spellings |= respellings(keys, folder, prefix)
    return spellings


def _usage(target: Target, attrs: Attrs, context: Context) -> Usage:
    usage = Usage()
    roles: dict[File, str] = {}
    for attribute in ("textual_hdrs", "srcs", "hdrs"):
        if attribute in attrs:
            files, rules = context.expander.files(attrs[attribute])
            roles |= {file: attribute for file in files if not _is_binary(file.key)}
            usage.blind = "unread-source" if rules else usage.blind
    keys, roots = [file.key for file in roles], _roots(target, attrs)
    usage.own = {*keys, *(f"/{key}" for key in keys), *_spellings(target, attrs, keys, roots)}
    flags = " ".join(strings(attrs.get("copts")) + strings(attrs.get("cxxopts")))
    folders = [*roots, *(_OUTPUT_TREE.sub("", f) for f in _SEARCH_FLAG.findall(flags))]
    if any("$" in folder for folder in folders):
        usage.blind = "computed-import"
    reading = _Reading(attrs, context, usage, list(dict.fromkeys(folders)))
    textual = {
        file: role
        for file, role in roles.items()
        if role == "textual_hdrs" or not file.key.endswith(_COMPILED + HEADERS)
    }
    for file, role in roles.items():
        if file not in textual:
            reading.add(file, _PUBLIC if role == "hdrs" else _PRIVATE, REQUIRED)
    # Bazel compiles no textual header alone: only an include makes it part of this target.
    while textual:
        asked = {k.lstrip("/") for use in usage.uses if use.demand == REQUIRED for k in use.keys}
        reached = [file for file in textual if file.key in asked]
        for file in reached or list(textual):
            is_whole = file.key.endswith(HEADERS)
            demand = REQUIRED if reached else IF_UNREACHED if is_whole else OPTIONAL
            reading.add(file, _PRIVATE if textual.pop(file) == "srcs" else _PUBLIC, demand)
    for name in _FORCED_FLAG.findall(flags):
        if "$" in name:
            usage.blind = "computed-import"
        usage.uses.append(Use((name,), f'"{name}"', "", 0, OPTIONAL, _PRIVATE))
    return usage


class _Reading:
    """Turns the includes of one target's files into uses."""

    def __init__(self, attrs: Attrs, context: Context, usage: Usage, folders: list[str]) -> None:
        self._attrs, self._context, self._usage, self._folders = attrs, context, usage, folders
        self._macros: dict[str, str | None] | None = None

    def add(self, file: File, attributes: tuple[str, ...], most: int) -> None:
        includes = self._context.reader.imports(file.path, scan)
        if includes is None:
            self._usage.blind = "unread-source"
            return
        self._usage.paths.append(file.path)
        folder = file.key.rpartition("/")[0]
        here = f"/{folder}/" if folder else "/"
        uses, path, branch, is_plain = self._usage.uses, file.path, file.branch, not self._folders
        for include in includes:
            name, form = include.name, include.form
            if is_plain and form == QUOTED and not include.conditions and not _is_odd(name):
                keys: tuple[str, ...] = (here + name, name)
                uses.append(Use(keys, f'"{name}"', path, include.line, most, attributes, branch))
                continue
            name, form = self._computed(include) if form == COMPUTED else (name, form)
            if form == COMPUTED:
                self._usage.blind = "computed-import"
                continue
            keys = (name,) if form == ANGLED else (here + name, name)
            if self._folders:
                keys = (*keys[:-1], *(f"/{beneath(f, name)}" for f in self._folders), name)
            if _is_odd(name):
                keys = tuple(_normalised(keys))
            demand = OPTIONAL if form == PROBED else most
            if include.conditions:
                demand = _lesser(demand, self._demand(include.conditions, file))
            text = f"<{name}>" if form == ANGLED else f'"{name}"'
            uses.append(Use(keys, text, path, include.line, demand, attributes, branch, form > 0))

    def _computed(self, include: Import) -> tuple[str, int]:
        value = (self._known_macros().get(include.name) or "").replace("\\", "").strip("'")
        if len(value) > 2 and value[0] + value[-1] in ('""', "<>"):
            return value[1:-1], QUOTED if value[0] == '"' else ANGLED
        return "", COMPUTED

    def _demand(self, conditions: Sequence[str], file: File) -> int:
        macros = self._known_macros()
        if not file.key.endswith((".c", ".m", ".S")):
            macros = {"__cplusplus": "__cplusplus", **macros}
        if all(evaluate(condition, macros) for condition in conditions):
            return REQUIRED
        is_default = all(evaluate(condition, macros, closed=True) for condition in conditions)
        return IF_REACHED if is_default else OPTIONAL

    def _known_macros(self) -> Macros:
        """The macros that the command line defines in every configuration."""
        if self._macros is None:
            self._usage.reads_deps = True
            attrs, offers = self._attrs, self._context.offers
            fixed = {
                name: strings(selects.always(attrs.get(name)))
                for name in ("defines", "local_defines", "copts", *_PRIVATE)
            }
            deps = [dep for name in _PRIVATE for dep in fixed[name] if dep in offers]
            texts = [text for dep in deps for text in offers[dep].defines]
            texts += fixed["defines"] + fixed["local_defines"]
            texts += _DEFINE_FLAG.findall(" ".join(fixed["copts"]))
            parts = (text.partition("=") for text in texts)
            self._macros = {name: value if equals else "1" for name, equals, value in parts}
        return self._macros


def _lesser(one: int, other: int) -> int:
    return min(one, other) if REQUIRED in (one, other) else OPTIONAL


@lru_cache(maxsize=2**14)
def _is_odd(name: str) -> bool:
    return "./" in name or "//" in name or name.startswith("external/")


def _normalised(keys: Sequence[str]) -> Iterator[str]:
    for key in keys:
        path = _OUTPUT_TREE.sub("", beneath("", key.lstrip("/")))
        yield f"/{path}" if key[0] == "/" else path


def _is_needed_unnamed(dep: Label, paths: Sequence[str], context: Context) -> bool:
    """Whether it starts by itself, or defines something that the sources declare by hand."""
    target = context.expander.target(dep)
    files = context.expander.files(target.attrs.get("srcs")).known if target else []
    texts = [context.reader.text(f.path) for f in files if f.path and f.key.endswith(_COMPILED)]
    if not texts or any(map(_starts_itself, texts)):
        return bool(texts)
    stems = {path.rpartition(".")[0] for path in paths if path.endswith(_COMPILED)}
    # A header's declarations are taken to be defined by the source of the same name.
    declaring = [p for p in paths if p.endswith(_COMPILED) or p.rpartition(".")[0] not in stems]
    names = {n for path in declaring for n in _prototypes(context.reader.text(path))}
    return any(_defines(text, name) for name in names for text in texts if name in text)


@lru_cache(maxsize=256)
def _starts_itself(text: str) -> bool:
    return _SELF_STARTING.search(f"\n{text}") is not None


@lru_cache(maxsize=32)
def _prototypes(text: str) -> list[str]:
    return _PROTOTYPE.findall(f"\n{text}")


def _defines(text: str, name: str) -> bool:
    pattern = rf"^(?:\w[^\n(=]{{0,200}}[ *&])?{name}\s*(?:\([^;{{]{{0,2000}}\{{|[=;\[])"
    return re.search(pattern, text, re.MULTILINE) is not None


LANGUAGE = Language(
    name="cc",
    verb="includes",
    offers={
        "cc_library": _library,
        "objc_library": _library,
        "cc_import": _prebuilt,
        "cc_proto_library": _generated,
    },
    checked=frozenset(("cc_library", "cc_binary", "cc_test")),
    attributes=_PRIVATE,
    inputs=(
        *("srcs", "hdrs", "textual_hdrs", "includes", "strip_include_prefix", "include_prefix"),
        *("copts", "cxxopts", "defines", "local_defines"),
    ),
    endings=_COMPILED + HEADERS + FRAGMENTS,
    usage=_usage,
    is_needed_unnamed=_is_needed_unnamed,
)
