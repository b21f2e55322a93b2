"""The ways in which C++ affects a test that executes none of it.

They are code that runs at start-up, variables that other files read, definitions that replace
others when linked, and code whose execution is not seen.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from bzlyard.graph.walks import reachable
from bzlyard.trace.model import SpecialNames
from bzlyard.trace.sources.macros import unknown_macros
from bzlyard.trace.sources.model import Declaration, Function, Outline
from bzlyard.trace.sources.outline import HEADER_ENDINGS
from bzlyard.trace.sources.tokens import PLACES_DATA, words

LINE_WORDS = frozenset({"__LINE__", "__builtin_LINE", "source_location"})

_INCLUDE = re.compile(
    rb'^(?:\xef\xbb\xbf)?(?:[ \t]|/\*.*?\*/)*#[ \t]*(?:include|import)\w*[ \t]*(?:["<]([^">\n]+))?',
    re.MULTILINE,
)
_CALLED = re.compile(r"(\w+) ?\(")
_TYPE_NAME = re.compile(
    r"^using (\w+) ?=|^typedef .*?(\w+) ?;|^(?:class|struct) [\w ]*?(\w+) ?[:{]"
)
# Code with no block, or a macro's call with one.
_MAY_REGISTER = re.compile(r"[^{]*$|[A-Z][A-Z\d_]+ ?\(")
_WEAK = re.compile(r"\b_*weak_*\b|WEAK")
_UNINSTRUMENTED = re.compile(r"no_?instrument|gnu_inline", re.IGNORECASE)
_STATIC_MEMBER = re.compile(r"\b(?:static\s+inline|inline\s+static)\s(?!\s*constexpr)[^(;]*[={]")
# A function with a default argument that is the line of its caller.
_TAKES_LINE = re.compile(
    r"(\w+) ?\((?:[^;{}()]|\([^;{}()]*\))*?= ?[\w:]*(?:__builtin_LINE|[Ll]ocation::current)\b"
)
_STANDARD_HEADER = re.compile(
    r"\w+|(?:sys/\w+|std\w+|assert|ctype|errno|fcntl|float|inttypes|limits|math|pthread|signal"
    r"|string|time|unistd)\.h"
)
_SHOWN_CHARACTERS = 60


def includes_in(source: bytes) -> set[str]:
    """What a file includes, as it spells it. The empty name stands for one that a macro gives."""
    return {name.decode(errors="replace") for name in _INCLUDE.findall(source)}


def may_name(spelling: str, path: str) -> bool:
    """Whether some include path could lead from a spelling to a file."""
    tail = re.sub(r"^(\.\./)+", "", posixpath.normpath(spelling))
    return f"/{path}".endswith(f"/{tail}") or tail.endswith(f"/{path}")


def is_fragment(spelling: str) -> bool:
    """Whether an include is a piece of its includer, such as TableGen's `.inc`, and no header."""
    name = posixpath.basename(spelling)
    return not name or ("." in name and not name.endswith(HEADER_ENDINGS))


def is_standard(spelling: str) -> bool:
    """Whether an include is of the standard library or the C library."""
    return bool(_STANDARD_HEADER.fullmatch(spelling))


def short_name(declaration: Declaration) -> str:
    return re.sub("<.*>", "", declaration.name).rpartition("::")[2].strip()


def quoted(declaration: Declaration) -> str:
    text = " ".join(declaration.text.encode("latin-1").decode(errors="replace").split())
    return f"`{text[:_SHOWN_CHARACTERS]}{'...' if text[_SHOWN_CHARACTERS:] else ''}`"


def escapes(path: str, source: bytes, outline: Outline | None, names: SpecialNames) -> str:
    """Why a file's declarations can matter to tests that execute none of it, if they can."""
    if outline is None:
        return "it could not be parsed"
    for each in outline.declarations:
        if each.kind == "opaque":
            return f"the trace cannot follow {quoted(each)}"
        if _initializes(each, names):
            return f"{quoted(each)} may run at start-up"
        if each.kind == "variable" and _is_shared(path, each, names):
            return f"other files can read {each.name}"
    for function in outline.functions:
        if why := unseen_effect(function, names):
            return why
    for spelling in sorted(filter(is_fragment, includes_in(source))):
        return f"it includes {spelling or 'a file that a macro names'}"
    return ""


def unseen_effect(function: Function, names: SpecialNames) -> str:
    """Why a body can matter to a test that was not seen to execute it, if it can."""
    if function.name.rpartition("::")[2] in names.uninstrumented:
        return f"{function.name} may be compiled without the tracer's call"
    if names.initializing & words(f"{function.name} {function.body}"):
        return f"{function.name} may add code that runs at start-up"
    return ""


def may_initialize(outline: Outline | None, names: SpecialNames) -> bool:
    return outline is None or any(
        _initializes(each, names) or (each.kind == "opaque" and _MAY_REGISTER.match(each.text))
        for each in outline.declarations
    )


def defines_for_includer(outline: Outline | None) -> bool:
    """Whether an included file has definitions that others reach without going to its includer."""
    return outline is None or any(
        each.kind == "initializer"
        or (
            each.kind in ("function", "empty destructor", "variable")
            and each.is_external
            and not words(each.text) & {"inline", "constexpr", "consteval"}
            and not (each.kind == "variable" and "const" in words(each.text) - {"extern"})
        )
        for each in outline.declarations
    )


def may_replace_another(path: str, function: Declaration, names: SpecialNames) -> bool:
    """Whether a definition can be called by code that has never heard of its file."""
    is_c = path.endswith(".c") or 'extern "C"' in function.scope + function.text
    is_specialization = function.kind == "template" and not path.endswith(HEADER_ENDINGS)
    return function.is_external and (is_c or is_specialization or replaces_default(function, names))


def replaces_default(function: Declaration, names: SpecialNames) -> bool:
    """Whether a program has a definition of this name even without the function's file."""
    name = short_name(function)
    is_global = "namespace" not in function.scope and "::" not in function.name
    return function.is_external and (
        name in names.weak
        or bool(re.match(r"operator\s*(new|delete)", name))
        or (is_global and is_in_libc(name))
    )


def is_in_libc(name: str) -> bool:
    return name != "main" and name.isascii() and name.isidentifier() and hasattr(_libc(), name)


@cache
def _libc() -> object:
    import ctypes

    return ctypes.CDLL(None)


def collect_names(outlines: Iterable[Outline | None]) -> SpecialNames:
    macros: dict[str, set[str]] = defaultdict(set)
    declared: dict[str, set[str]] = defaultdict(set)
    initializing, weak, uninstrumented = {PLACES_DATA}, set(), set()
    macro_texts: list[tuple[str, str]] = []
    takes_line: set[str] = set()
    # A macro may stand for `extern`, as in `DECLARE_CONSTANT(kLimit);`.
    maybe_externs: list[set[str]] = []
    capitals: set[str] = set()
    for outline in outlines:
        functions = outline.functions if outline else ()
        capitals.update(filter(str.isupper, (f.name.rpartition("::")[2] for f in functions)))
        for each in outline.declarations if outline else ():
            if each.kind == "macro":
                macros[each.name] |= words(each.text)
                macro_texts.append((each.name, each.text))
                initializing |= {each.name} if _STATIC_MEMBER.search(each.text) else set()
            elif each.kind != "include":
                mentioned, own = words(each.text), _introduced(each)
                capitals.update(n for n in own if n.isupper() and each.kind != "opaque")
                for name in own:
                    declared[name] |= mentioned
                if each.text.startswith("template"):
                    initializing |= own if each.kind == "initializer" else set()
                elif each.kind == "opaque" or "extern" in each.text:
                    maybe_externs.append(mentioned)
            if "::current" in each.text or "__builtin_LINE" in each.text:
                takes_line.update(_TAKES_LINE.findall(each.text))
            if each.kind == "opaque" and _WEAK.search(each.text):
                weak.update(_CALLED.findall(each.text))
            if each.kind == "opaque" and _UNINSTRUMENTED.search(each.text):
                uninstrumented.update(_CALLED.findall(each.text))
    known = capitals | macros.keys()
    wrappers = [name for name, text in macro_texts if unknown_macros(text, known)]
    extern = _mentioning({"extern"}, macros)
    return SpecialNames(
        line_macros=_mentioning(LINE_WORDS | takes_line, macros),
        initializing=_mentioning(initializing, macros, declared),
        externs=frozenset(word for each in maybe_externs if each & extern for word in each),
        weak=frozenset(weak),
        uninstrumented=frozenset(uninstrumented),
        known_macros=frozenset(known - _mentioning(wrappers, macros)),
    )


def _introduced(declaration: Declaration) -> set[str]:
    """The names through which a body can instantiate the templates in a declaration."""
    # A member is instantiated through its class.
    found = {short_name(declaration), *re.findall(r"(\w+) ?<", declaration.name)[:1]}
    return found.union(*_TYPE_NAME.findall(declaration.text)) - {""}


def _mentioning(seeds: Iterable[str], *definitions: Mapping[str, set[str]]) -> frozenset[str]:
    """The seeds, and the names whose definitions lead to one of them."""
    users = defaultdict(list)
    for name, mentioned in (item for each in definitions for item in each.items()):
        for word in mentioned:
            users[word].append(name)
    return frozenset(reachable(seeds, lambda word: users.get(word, ())))


def _initializes(declaration: Declaration, names: SpecialNames) -> bool:
    return declaration.kind == "initializer" or (
        declaration.kind != "macro" and not names.initializing.isdisjoint(words(declaration.text))
    )


def _is_shared(path: str, variable: Declaration, names: SpecialNames) -> bool:
    """Whether a file that does not include this one can read a variable.

    In C++ a constant is private to its file, unless it is a member or was declared `extern`.
    """
    if path.endswith(HEADER_ENDINGS) or not variable.is_external:
        return False
    head = variable.text.partition("=")[0]
    is_constant = "constexpr" in words(head) or "const" in words(head.rpartition("*")[2])
    is_extern = "extern" in words(f"{variable.scope} {head}") or variable.name in names.externs
    return path.endswith(".c") or not is_constant or is_extern or "::" in variable.name
