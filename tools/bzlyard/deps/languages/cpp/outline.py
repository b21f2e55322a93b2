"""What a C++ file declares and defines at namespace scope, read without compiling it.

Macros are not expanded. Whatever is not understood is reported, never skipped.
"""

import re
from functools import lru_cache

from msgspec import Struct

from bzlyard.deps.languages.cpp.files import HEADERS

_COMMENT = rb"//(?:[^\n\\]++|\\.)*+|/\*.*?(?:\*/|\Z)"
_LITERAL = (
    rb'"(?<=R")([^\s()\\"]{0,16})\(.*?(?:\)\1"|\Z)|"(?:[^"\\\n]++|\\.)*+"'
    rb"|'(?<![\da-fA-F]')(?:[^'\\\n]|\\.[^'\n]{0,8})'"
)
_COMMENT_OR_LITERAL = re.compile(rb"%b|%b" % (_COMMENT, _LITERAL), re.DOTALL)
_DIRECTIVE = re.compile(r"\n[ \t]*#(?:[^\n\\]++|\\\r?\n|\\)*+")
_DEFINE = re.compile(r"#[ \t]*define[ \t]+(\w+)")
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|(?=\w))')
# Code that no outline shows: a pragma for the linker, or the body of a single-header library.
_HIDDEN_CODE = re.compile(
    r"#[ \t]*(?:pragma[ \t]+(?:weak|init|comment|startup|redefine_extname)"
    r"|define[ \t]+\w+_(?:IMPL|IMPLEMENT|IMPLEMENTATION|MAIN)[ \t\r1]*$)",
    re.MULTILINE,
)
_MAY_REPEAT = re.compile(r"inline|template|constexpr", re.IGNORECASE)
_PUNCTUATION = re.compile(r"[{};(]")
_BRACKETS = {"(": re.compile(r"[()]"), "{": re.compile(r"[{}]")}
_MORE_BRACES = re.compile(r"\s*[,{]")
_SCOPE = re.compile(r'(?:inline\s+)?namespace\b\s*([\w:]*)[^=]*|extern\s*""\s*')
_SCOPE_MACRO = re.compile(r"\b(?:[A-Z\d]*+_)*?(?:NAMESPACE|BEGIN|END)(?:_[A-Z\d_]*+)?\b(?!\s*\()")
_ATTRIBUTE_SIGNS = ("[[", "__attribute__", "alignas", "__declspec", "decltype", "noexcept")
_ATTRIBUTE = re.compile(
    rf"\[\[.*?\]\]|\b(?:{'|'.join(_ATTRIBUTE_SIGNS[1:])})\s*"
    r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)",
    re.DOTALL,
)
_SPECIAL = re.compile(r"\b(?:__)?(?:constructor|destructor|section|alias|ifunc|asm)(?:__)?\b")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>")
_OPERATOR = re.compile(r"\boperator\b\s*(?:\(\s*\)|[^(]*)")
_TYPE = re.compile(
    r"(?:(?:typedef|static|const|constexpr|template)\s+)*(?:class|struct|union|enum)\b"
)
_INSTANTIATION = re.compile(r"template\s+\w")
_NO_SYMBOL = re.compile(r"(?:using|typedef|static_assert|_Static_assert|namespace|concept)\b")
_NAME = re.compile(r"(?:\w+\s*::\s*)*+~?\w++\s*+$")
_WORD = re.compile(r"\w+")
_PLAIN_TYPE = re.compile(
    r"\*|\b(?:bool|char|short|int|long|float|double|unsigned|size_t|u?int\w*_t|auto|atomic\w*"
    r"|string|string_view|mutex|Mutex|once_flag)\b"
)
_RUNS_CODE = re.compile(r"(?<!sizeof)(?<=[\w>\]])\s*[({]|\bnew\b|\+\+|--|[^=!<>]=[^=]")
_PARAMETER = re.compile(
    r"\s*(?:void|bool|char|short|int|long|float|double|unsigned|\.\.\.|[A-Z]\w*|\w+_t|std::\w+"
    r"|[\w:]+(?:\s+\w|\s*[*&]).*|)\s*",
    re.DOTALL,
)
_ARGUMENT = re.compile(r"\s*(?:\d|new\b)")
_POINTER = re.compile(r"\s*\*\s*(?:const\s+)?(\w+)\s*\)\s*[(\[]")
_CONST_POINTER = re.compile(r"\*\s*const\b")
_DEFAULTED = re.compile(r"=\s*(?:default|delete)$")
_BARE_MACRO = re.compile(r"[A-Z][A-Z\d_]+[ \t\r]*\n")
_INLINE_MEMBER = re.compile(r"\b(?:static inline|inline static) (?!constexpr)")
_MAX_HEAD = 4000
_MAX_TEMPLATE_DEPTH = 8


class SymbolOutline(Struct):
    """A symbol is its last two names: `("Class", "Method")`, or `("Function",)`."""

    defined: set[tuple[str, ...]] = set()
    """The symbols that other files can link to."""
    constants: set[str] = set()
    """The `const` variables, which other files can link to in C, or after an `extern`."""
    declared: set[str] = set()
    """The functions and variables that it only declares."""
    types: set[str] = set()
    """The classes that it defines."""
    macros: set[str] = set()
    included: set[str] = set()
    """The base names of the files that it includes."""
    emits_code: bool = False
    """Including it is enough to get a symbol that is not inline, or an initialized object."""
    runs_by_itself: bool = False
    """It has a `main`, a static initializer, or a macro at namespace scope that may make one."""
    is_partial: bool = False
    """It has code that the outline leaves out."""


def without_comments(data: bytes) -> bytes:
    return _COMMENT_OR_LITERAL.sub(lambda m: b" " if m[0][:1] == b"/" else m[0], data)


@lru_cache(maxsize=256)
def outline_of(data: bytes) -> SymbolOutline:
    """The caller must leave the result as it is."""
    code = _COMMENT_OR_LITERAL.sub(lambda m: b" " if m[0][:1] == b"/" else b'""', data)
    text = code.decode("ascii", "ignore")
    parser = _Parser(_DIRECTIVE.sub("\n", "\n" + text))
    parser.parse()
    outline = parser.outline
    outline.macros.update(_DEFINE.findall(text))
    outline.is_partial |= _HIDDEN_CODE.search(text) is not None
    for quoted, angled in _INCLUDE.findall(data):
        name = (quoted or angled).decode(errors="replace").rpartition("/")[2]
        outline.included.add(name)
        outline.is_partial |= not (angled or name.endswith(HEADERS))
    return outline


class _Parser:
    def __init__(self, text: str) -> None:
        self.outline = SymbolOutline()
        self._text = text
        self._anonymous: list[bool] = []
        """For each open scope, whether it or one round it is a namespace with no name."""

    def parse(self) -> None:
        """Splits the text into statements, skipping what stands in brackets."""
        text, start, position, body = self._text, 0, 0, -1
        while found := _PUNCTUATION.search(text, position):
            mark, position = found[0], found.end()
            if mark == "(":
                position = self._past_bracket(mark, position)
                continue
            head = _SCOPE_MACRO.sub("", text[start : found.start() if body < 0 else body]).strip()
            if mark == "}":
                self.outline.is_partial |= not self._anonymous
                self._anonymous[-1:] = []
                self._statement(head, "", "")
            elif mark == ";":
                self._statement(head, text[body:position] if body >= 0 else "", ";")
            elif body < 0 and (scope := _SCOPE.fullmatch(head)):
                self._anonymous.append(scope[1] == "" or any(self._anonymous[-1:]))
            else:
                body = found.start() if body < 0 else body
                position = self._past_bracket(mark, position)
                # A class or a variable goes on to its `;`, and a constructor past `: a{1}, b{2}`.
                if _split(_simplified(head))[1] != "(" or _MORE_BRACES.match(text, position):
                    continue
                self._statement(head, "{}", "")
            start, body = position, -1
        self.outline.is_partial |= bool(self._anonymous)
        self._statement(_SCOPE_MACRO.sub("", text[start:]).strip(), "", "")

    def _past_bracket(self, opening: str, position: int) -> int:
        depth = 1
        for bracket in _BRACKETS[opening].finditer(self._text, position):
            depth += 1 if bracket[0] == opening else -1
            if not depth:
                return bracket.end()
        self.outline.is_partial = True
        return len(self._text)

    def _statement(self, head: str, body: str, end: str) -> None:
        """`head` is the text before any braces, `body` the rest, and `end` a `;` or nothing."""
        outline = self.outline
        outline.is_partial |= _BARE_MACRO.match(head) is not None
        if not head or _NO_SYMBOL.match(head):
            return
        if _SPECIAL.search(head) and ("__" in head or "[[" in head or "asm" in head):
            outline.runs_by_itself = True
        before, mark, rest = _split(_simplified(head))
        found = _NAME.search(before.partition("[")[0][-200:])
        if found and _INSTANTIATION.match(head):
            self._define(before, found[0])
        elif _TYPE.match(before) and not mark:
            self._type(before, body)
        elif not found or not (body or end):
            outline.runs_by_itself = True  # A macro that needs no `;`.
        elif mark == "(":
            self._with_parentheses(before, found[0].strip(), rest, is_definition=not end)
        elif "extern" in _WORD.findall(before) and not (mark or body):
            outline.declared.update(_WORD.findall(found[0])[-1:])
        else:
            self._variable(before, found[0], rest + body)
            outline.is_partial |= "," in before

    def _with_parentheses(self, before: str, name: str, rest: str, *, is_definition: bool) -> None:
        """A function, a macro, or a variable. `rest` follows the opening parenthesis."""
        outline = self.outline
        if pointer := _POINTER.match(rest):
            self._variable(f"{before}*", pointer[1], rest.partition("=")[2])
        elif _is_macro(before, name):
            outline.runs_by_itself = True
        elif is_definition or _DEFAULTED.search(rest):
            self._define(before, name)
            outline.runs_by_itself |= name == "main"
            # It may be a macro that takes a body, after another that needs no `;`.
            outline.is_partial |= name.isupper() and "_" in name
        elif _are_parameters(rest.partition(")")[0]):
            outline.declared.update(_WORD.findall(name)[-1:])
            # `static Registrar registrar(Name);` reads like a prototype.
            outline.is_partial |= re.fullmatch(r"\s*[A-Z]\w*\s*\)\s*", rest) is not None
        else:
            self._variable(before, name, rest)

    def _type(self, declarator: str, body: str) -> None:
        if not body:
            words = _WORD.findall(declarator)
            if len(words) > 2 and not {"enum", "template"} & set(words):  # `struct Table table;`
                self._variable(f"{declarator}*", words[-1], "")
            return
        names = _WORD.findall(re.split(r"(?<!:):(?!:)", declarator)[0])
        self.outline.types.update([name for name in names if name != "final"][-1:])
        has_instance = body.rpartition("}")[2].strip() != ";"
        has_inline_member = "inline" in body and _INLINE_MEMBER.search(body)
        self.outline.runs_by_itself |= has_instance
        self.outline.is_partial |= bool(has_inline_member)

    def _variable(self, before: str, name: str, value: str) -> None:
        words = _WORD.findall(before)
        is_local = not {"const", "constexpr"}.isdisjoint(words) and "extern" not in words
        if not is_local or "::" in name or ("*" in before and not _CONST_POINTER.search(before)):
            self._define(before, name)
        elif self._is_visible(before):
            self.outline.constants.update(_WORD.findall(name))
        if "constexpr" not in words and "constinit" not in words:
            is_inert = _PLAIN_TYPE.search(before) and not _RUNS_CODE.search(value)
            self.outline.runs_by_itself |= not is_inert
            # One word alone is a macro.
            self.outline.emits_code |= not is_inert and len(words) > 1

    def _define(self, before: str, name: str) -> None:
        if self._is_visible(before):
            self.outline.defined.add(tuple(_WORD.findall(name)[-2:]))
            self.outline.emits_code |= not _MAY_REPEAT.search(before)

    def _is_visible(self, declarator: str) -> bool:
        return not any(self._anonymous[-1:]) and "static" not in _WORD.findall(declarator)


def _simplified(head: str) -> str:
    """A declaration with no attributes or template arguments, and with a word for an operator."""
    head = head if len(head) < _MAX_HEAD else head[:_MAX_HEAD]
    # A regular expression that starts with `\b` is slow, and most declarations need neither.
    if any(map(head.__contains__, _ATTRIBUTE_SIGNS)):
        head = _ATTRIBUTE.sub(" ", head)
    if "operator" in head:
        head = _OPERATOR.sub(_operator_word, head)
    head = head.replace("->", " ")
    for _ in range(_MAX_TEMPLATE_DEPTH):
        if "<" not in head:
            break
        head = _TEMPLATE_ARGUMENTS.sub(" ", head)
    return head.strip()


def _operator_word(found: re.Match[str]) -> str:
    is_allocator = "new" in found[0] or "delete" in found[0]
    return "operator_new" if is_allocator else "operator"


def _split(declaration: str) -> tuple[str, str, str]:
    """Partitions at the first `(` or `=`, which tells a function from a variable."""
    found = re.search("[(=]", declaration)
    return declaration.partition(found[0]) if found else (declaration, "", "")


def _is_macro(before: str, name: str) -> bool:
    """A function has a type before its name, unless it is a member of a class."""
    rest = before.strip().removesuffix(name.strip()).strip()
    return "::" not in name and rest in ("", "static")


def _are_parameters(text: str) -> bool:
    """Tells a prototype from a variable that is given arguments."""
    parts = [part.partition("=")[0] for part in text.split(",")]
    return all(_PARAMETER.fullmatch(part) and not _ARGUMENT.match(part) for part in parts)
