"""C++ as text: what is left without comments, and which names it mentions."""

import re
from itertools import accumulate

_LITERAL = (
    r'R"(?:(?<!\wR")|(?<=\b[uUL]R")|(?<=\bu8R"))([^\s()\\"]{0,16})\(.*?(?:\)\2"|\Z)'
    r'|"(?:[^"\\\n]++|\\.)*+"'
    r"|\b\d[\w.]*+(?:'[\w.]++)++"  # A number may hold quotes: 1'000.
    r"|'(?:[^'\\\n]++|\\.)*+'"
)
# The look-aheads only save time: most characters start nothing, and a lone space stays as it is.
_GAP = r"(?! [^\s/])(?:\s|//(?:[^\n\\]++|\\.)*+|/\*.*?(?:\*/|\Z))++"
_LITERAL_OR_GAP = re.compile(rf"""(?=[R"'\d\s/])(?:({_LITERAL})|{_GAP})""", re.DOTALL)
_LITERALS = re.compile(rf"""(?=[R"'\d])({_LITERAL})""", re.DOTALL)
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_MAY_PLACE_DATA = frozenset({"asm", "__asm", "__asm__", "_Pragma", "__attribute__", "gnu"})
_PLACES_DATA = re.compile(
    r"\b(?:__)?asm(?:__)?\b[^;]*(?:section|globa?l)|\b_Pragma ?\(.{1,9}(?:pack|section|weak|_macro)"
    r"|(?:__attribute__\s*\(|\[\[gnu::)[^;{]*(?:section|structor|\bused)",
    re.DOTALL,
)
_KEYWORDS = frozenset(
    """alignas alignof auto bool break case catch char class const const_cast consteval constexpr
    continue decltype default define delete do double dynamic_cast else enum explicit extern false
    final float for friend goto if inline int long mutable namespace new noexcept nullptr operator
    override private protected public reinterpret_cast return short signed size_t sizeof static
    static_assert static_cast struct switch template this throw true try typedef typename union
    unsigned using virtual void volatile while""".split()
)
_STANDARD = re.compile(r"\b(?:std(?:::\w+)+|__builtin_\w+|u?int\d+_t\b)")
_CALLEE = re.compile(r"\b(?:[A-Z]\w*|[A-Za-z_]\w*+(?= ?[(<{]|::))|(?<=::)\w+")
PLACES_DATA = "<places data>"
"""Among the `words` of code that talks to the linker, and so has effects without being run."""


def without_layout(text: str) -> str:
    """Each run of spaces and comments becomes one space, or a line end if a directive needs it."""
    flat = _squeezed(text, " ")
    has_directive = "#" in flat and "#" in without_literals(flat)
    return (_squeezed(text, "\n") if has_directive else flat).strip()


def _squeezed(text: str, line_end: str) -> str:
    def replace(found: re.Match[str]) -> str:
        if found[1] or line_end == " ":
            return found[1] or " "
        return "\n" if "\n" in re.sub(r"/\*.*?\*/", "", found[0], flags=re.DOTALL) else " "

    return _LITERAL_OR_GAP.sub(replace, text)


def without_literals(text: str) -> str:
    """For text that has no comments."""
    return _LITERALS.sub("0", text) if '"' in text or "'" in text else text


def words(text: str) -> set[str]:
    """The identifiers and keywords in text that has no comments."""
    found = set(_WORD.findall(without_literals(text)))
    is_placing = not found.isdisjoint(_MAY_PLACE_DATA) and _PLACES_DATA.search(text)
    return found | {PLACES_DATA} if is_placing else found


def own_names(text: str) -> set[str]:
    """The identifiers, less those of the language and its standard library."""
    return words(_STANDARD.sub(" ", text)) - _KEYWORDS


def callees(text: str) -> set[str]:
    """Those of `own_names` that may be functions, types or macros, by how they are written."""
    return set(_CALLEE.findall(_STANDARD.sub(" ", without_literals(text)))) - _KEYWORDS


def is_one_block(code: str) -> bool:
    """Whether the first brace is closed by the last character. A lost parser may read past it."""
    braces = re.findall("[{}]", without_literals(code))
    depths = list(accumulate(1 if brace == "{" else -1 for brace in braces))
    return code.endswith("}") and depths[-1] == 0 and all(depth > 0 for depth in depths[:-1])
