"""C++ as text: what is left without comments, and which names it mentions."""

import re

_LITERAL = (
    r'(?<!\w)(?:u8|[uUL])?R"([^\s()\\"]{0,16})\(.*?(?:\)\2"|\Z)'
    r'|"(?:[^"\\\n]++|\\.)*+"'
    r"|(?<![\w.])\d(?:'?\w|\.)*+"  # A number may hold quotes: 1'000.
    r"|'(?:[^'\\\n]++|\\.)*+'"
)
_GAP = r"(?:\s|//(?:[^\n\\]++|\\.)*+|/\*.*?(?:\*/|\Z))++"
_LITERAL_OR_GAP = re.compile(f"({_LITERAL})|{_GAP}", re.DOTALL)
_LITERALS = re.compile(f"({_LITERAL})", re.DOTALL)
_WORD = re.compile(r"[A-Za-z_]\w*")
_PLACES_DATA = re.compile(
    r"\b(?:__)?asm(?:__)?\b[^;]*(?:section|globa?l)|\b_Pragma ?\(.{1,9}(?:pack|section|weak|_macro)"
    r"|(?:__attribute__\s*\(|\[\[gnu::)[^;{]*(?:section|structor|\bused)",
    re.DOTALL,
)
PLACES_DATA = "<places data>"
"""Among the `words` of code that talks to the linker, and so has effects without being run."""


def without_layout(text: str) -> str:
    """Each run of spaces and comments becomes one space, or a line end if a directive needs it."""
    has_directive = "#" in without_literals(_squeezed(text, " ")) if "#" in text else False
    return _squeezed(text, "\n" if has_directive else " ").strip()


def _squeezed(text: str, line_end: str) -> str:
    def replace(found: re.Match[str]) -> str:
        if found[1] or line_end == " ":
            return found[1] or " "
        return "\n" if "\n" in re.sub(r"/\*.*?\*/", "", found[0], flags=re.DOTALL) else " "

    return _LITERAL_OR_GAP.sub(replace, text)


def without_literals(text: str) -> str:
    """For text that has no comments."""
    return _LITERALS.sub("0", text)


def words(text: str) -> set[str]:
    """The identifiers and keywords in text that has no comments."""
    found = set(_WORD.findall(without_literals(text)))
    return found | {PLACES_DATA} if _PLACES_DATA.search(text) else found
