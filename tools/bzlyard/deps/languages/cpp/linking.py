"""What a C++ library does for a program that includes none of its headers."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache, lru_cache, partial

from bzlyard.deps.languages.cpp import options
from bzlyard.deps.languages.cpp.files import COMPILED, NAME, SOURCE_ATTRIBUTES, is_prebuilt
from bzlyard.deps.languages.cpp.outline import SymbolOutline, outline_of, without_comments
from bzlyard.deps.languages.interface import Footprint, LanguageContext, References, Remaining
from bzlyard.deps.sources import SourceFile, strings, words_of
from bzlyard.graph.label import Label
from bzlyard.graph.model import Target
from bzlyard.graph.walks import reachable

# A search is quick only if the pattern starts with a plain character, so these take the line end.
_PROTOTYPE = re.compile(
    rb"\n(?:[ \t]*+extern\b|(?!return|using|typedef|static|else|template)[A-Za-z_])"
    rb"[\w:<>,*&\" \t]{0,200}?[ *&](\w++) ?(?:\([^;{}]{0,500}\))?;"
)
_SELF_STARTING = re.compile(
    rb"\n(?:int\s+main\s*\(|[A-Z_]*REGISTER\w*\(|(?:static |void )*__attribute__ ?\(\(constructor"
    rb"|# *define \w+_IMPLEMENTATION\b)"
)
# The run-time libraries call these, so no source of a program has to name them.
_INTERPOSED = re.compile(
    r"_\w*|operator_new|(?:[cmv]|re|pv)alloc|aligned_alloc|(?:posix_)?memalign|free|s?brk|mu?n?map"
)
_C_LINKAGE = re.compile(rb'extern\s*"C"|#\s*include\s*<(?:c\w+|[^>]+\.h)>')
_NOT_NEEDED, _NEEDED, _SERVES_OTHERS = range(3)
_WORD_ATTRIBUTES = (*options.ATTRIBUTES, "linkopts", "defines", "local_defines", "args")


def is_needed_unnamed(dep: Label, paths: Sequence[str], context: LanguageContext) -> bool:
    """Whether it starts by itself, or defines something that the sources declare by hand."""
    code = [_read(f.path, context) for f in _files(dep, context) if f.key.endswith(COMPILED)]
    if not any(code) or any(map(_starts_itself, code)):
        return any(code)
    stems = {path.rpartition(".")[0] for path in paths if path.endswith(COMPILED)}
    # A header's declarations are taken to be defined by the source of the same name.
    declaring = [p for p in paths if p.endswith(COMPILED) or p.rpartition(".")[0] not in stems]
    names = {name for path in declaring for name in _prototypes(_read(path, context))}
    return any(_defines(data, name) for name in names for data in code if name in data)


def is_needed_by(lost: Label, remaining: Remaining, context: LanguageContext) -> bool:
    """Whether it has a static initializer, or defines what a remaining target declares."""
    files = _files(lost, context)
    if not any(file.key.endswith(COMPILED) for file in files):
        return False
    below = [file for label in remaining.below for file in _files(label, context)]

    def judge() -> int:
        code = _outlines((f for f in files if f.key.endswith(COMPILED)), context)
        if any(outline.runs_by_itself for outline in code):
            return _NEEDED
        symbols, foreign = _exported(files, context)
        if _is_any_declared(symbols, below, context):
            return _NEEDED
        return _SERVES_OTHERS if foreign else _NOT_NEEDED

    paths = [file.path for file in (*files, *below)]
    verdict = context.reader.derived(f"{NAME} {len(files)}", paths, judge)
    if verdict != _SERVES_OTHERS:
        return verdict == _NEEDED
    # What its own headers declare, another library would take from there.
    beside = [file for label in remaining.beside() for file in _files(label, context)]

    def is_served() -> bool:
        return _is_any_declared(_exported(files, context)[1], beside, context)

    paths = [file.path for file in (*files, *beside)]
    return bool(context.reader.derived(f"{NAME} {len(files)} beside", paths, is_served))


def _exported(
    files: Sequence[SourceFile], context: LanguageContext
) -> tuple[set[tuple[str, ...]], set[tuple[str, ...]]]:
    """A library's symbols outside its own classes, and those of them that it does not declare."""
    code = _outlines((f for f in files if f.key.endswith(COMPILED)), context)
    headers = _outlines((f for f in files if not f.key.endswith(COMPILED)), context)
    own_types = {name for outline in (*code, *headers) for name in outline.types}
    defined = [symbol for outline in code for symbol in outline.defined]
    defined += [(name,) for outline in code for name in outline.constants]
    symbols = {each for each in defined if each[0] not in own_types and each != ("operator",)}
    return symbols, _undeclared(symbols, headers)


def _is_any_declared(
    symbols: Collection[tuple[str, ...]], files: Iterable[SourceFile], context: LanguageContext
) -> bool:
    """Whether one of some files declares a symbol that it does not define."""
    words = {each: [word.encode() for word in each] for each in symbols}
    for file in files if symbols else ():
        data = _read(file.path, context)
        is_named = cache(data.__contains__)
        if named := [each for each in symbols if all(map(is_named, words[each]))]:
            other = outline_of(data)
            declared = other.declared - {each[-1] for each in other.defined}
            if any(each[-1] in declared or each[0] in other.types for each in named):
                return True
    return False


def footprint(label: Label, context: LanguageContext) -> Footprint:
    """The names of a library's headers and symbols."""
    target = context.expander.target(label)
    if target is None or target.kind != "cc_library":
        return Footprint(doubt="is no `cc_library`, and may register something as it is loaded")
    files, rules = context.expander.files_of(target.attrs, SOURCE_ATTRIBUTES)
    names: set[tuple[str, ...]] = {(file.key.rpartition("/")[2],) for file in files}
    compiled = [file for file in files if file.key.endswith(COMPILED)]
    if rules or any(is_prebuilt(file.key) for file in files):
        return Footprint(doubt="has code that is prebuilt or generated")
    if not compiled:
        return Footprint(names)
    if any(context.reader.data(file.path) is None or file.key.endswith(".S") for file in files):
        return Footprint(doubt="has a source that cannot be read")
    code = _outlines(compiled, context)
    headers = _outlines((file for file in files if file not in compiled), context)
    if any(outline.runs_by_itself for outline in (*code, *headers)):
        return Footprint(doubt="may run code as it is loaded")
    if any(outline.is_partial for outline in (*code, *headers)):
        return Footprint(doubt="has code that only a compiler can read")
    symbols = {symbol for outline in (*code, *headers) for symbol in outline.defined}
    if doubt := _effect_of_includes(target, [*code, *headers], context):
        return Footprint(doubt=doubt)
    if hooks := sorted(
        each[0] for each in symbols if not each[1:] and _INTERPOSED.fullmatch(each[0])
    ):
        return Footprint(doubt=f"defines {hooks[0]}, which the run-time library may call")
    foreign = _undeclared(symbols, [*headers, *(SymbolOutline(types=each.types) for each in code)])
    is_c = any(_C_LINKAGE.search(_read(file.path, context)) for file in compiled)
    if is_c and (unnamed := sorted(each[0] for each in foreign if not each[1:])):
        return Footprint(doubt=f"defines {unnamed[0]}, which may replace a system function")
    # A class's members can be called only by a file that sees the class.
    names |= {each if each[-1] != "operator" else each[:-1] or each for each in symbols}
    names.update((name,) for outline in code for name in outline.constants)
    return Footprint(names, serves_absent=bool(foreign))


def _effect_of_includes(
    target: Target, own: Sequence[SymbolOutline], context: LanguageContext
) -> str:
    """How the preprocessor may give a library other symbols than its own text shows, if it may."""
    included = {name for outline in own for name in outline.included}
    declared = {(name,) for outline in own for name in outline.declared}
    flags = [text for name in options.ATTRIBUTES for text in strings(target.attrs.get(name))]
    flags += [values.possible for values in context.rc.values()]
    defines = [*options.parse_options(*flags).defines, *strings(target.attrs.get("local_defines"))]
    macros = {re.split("[=(]", text)[0] for text in defines}.union(*(o.macros for o in own))
    for dep in reachable(target.deps, partial(_aliased, context)):
        for file in _files(dep, context):
            if file.key.rpartition("/")[2] in included:
                (header,) = _outlines([file], context)
                # In C, it is a declaration that gives an inline function its symbol.
                if header.emits_code or not declared.isdisjoint(header.defined):
                    return f"gets code from {file.key} by including it"
                macros |= header.macros
    renamed = macros.intersection(word for o in own for symbol in o.defined for word in symbol)
    return f"has a symbol whose name the macro {min(renamed)} makes" if renamed else ""


def _aliased(context: LanguageContext, label: Label) -> Sequence[Label]:
    target = context.expander.target(label)
    return target.deps if target and target.kind == "alias" else ()


def references(target: Target, context: LanguageContext) -> References:
    """Every word of a target's code and options."""
    attrs = target.attrs
    if target.kind == "cc_proto_library":
        return References()
    files, rules = context.expander.files_of(attrs, SOURCE_ATTRIBUTES)
    if attrs.get("linkshared"):
        return References(doubt="is a shared object, whose symbols may be looked up")
    if target.kind == "cc_import" or any(is_prebuilt(file.key) for file in files):
        return References(doubt="has prebuilt code")
    texts = [context.reader.data(file.path) for file in files]
    if rules or None in texts:
        return References(doubt="has a source that is generated or cannot be read")
    flags = [text for name in _WORD_ATTRIBUTES for text in strings(attrs.get(name))]
    flags += [word for values in context.rc.values() for word in values.possible.split()]
    code = b"\n".join(without_comments(text or b"") for text in texts).decode(errors="replace")
    # `-uSymbol` and `-DNAME=Symbol` have no space before the name.
    words = words_of(" ".join([code, *flags, *(flag[2:] for flag in flags)]))
    if lookups := words & {"dlopen", "dlsym", "dlvsym", "GetProcAddress"}:
        return References(doubt=f"calls `{min(lookups)}`, and so may look any symbol up")
    return References(words, pastes="##" in code, is_weak="weak" in code or "WEAK" in code)


def _undeclared(
    symbols: Iterable[tuple[str, ...]], headers: Sequence[SymbolOutline]
) -> set[tuple[str, ...]]:
    """The symbols that a library defines for others, since its own headers do not declare them."""
    known = {name for outline in headers for name in (*outline.declared, *outline.types)}
    known.update(symbol[-1] for outline in headers for symbol in outline.defined)
    return {symbol for symbol in symbols if known.isdisjoint(symbol)}


def _files(label: Label, context: LanguageContext) -> list[SourceFile]:
    target = context.expander.target(label)
    return context.expander.files_of(target.attrs, SOURCE_ATTRIBUTES).known if target else []


def _outlines(files: Iterable[SourceFile], context: LanguageContext) -> list[SymbolOutline]:
    paths = [file.path for file in files]
    for path in paths:
        if (NAME, path) not in context.memo:
            context.memo[NAME, path] = outline_of(_read(path, context))
    return [context.memo[NAME, path] for path in paths]


def _read(path: str, context: LanguageContext) -> bytes:
    return context.reader.data(path) or b""


@lru_cache(maxsize=256)
def _starts_itself(data: bytes) -> bool:
    return _SELF_STARTING.search(b"\n" + data) is not None


@lru_cache(maxsize=32)
def _prototypes(data: bytes) -> list[bytes]:
    return _PROTOTYPE.findall(b"\n" + data)


def _defines(data: bytes, name: bytes) -> bool:
    pattern = rb"^(?:\w[^\n(=]{0,200}[ *&])?%b\s*(?:\([^;{]{0,2000}\{|[=;\[])" % name
    return re.search(pattern, data, re.MULTILINE) is not None
