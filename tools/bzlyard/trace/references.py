"""Which C++ files can make the linker take which others out of a static library.

A linker takes only the files whose symbols are needed, and a file that it takes runs its static
initializers. So one call more or less, even in a function that never runs, can change how a program
starts. Without a compiler the references are known by name only, so these err towards too many.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from bzlyard.graph.walks import reachable
from bzlyard.trace.sources.model import Declaration, Outline
from bzlyard.trace.sources.outline import COMPILED_ENDINGS
from bzlyard.trace.sources.tokens import is_one_block, own_names, without_literals, words

_TYPE = re.compile(r"\b(?:class|struct|union|enum) [\w :]*?(\w+)(?: final)? ?(?::[^:][^;{}]*)?\{")
_DECLARED_INSIDE = re.compile(
    r"\b(?!(?:return|else|new|throw|co_\w+|do)\b)\w++[ *&>]++(\w++) ?\([^;{}]*\)[^;{}=,()]*;"
    r"|\bextern\b[^;(]*?(\w+) ?[;\[,]"
)
_OPERATOR = re.compile(r"\boperator\b")


def declared_names(outline: Outline) -> set[str]:
    """The functions, variables and classes that a file lets its code and its includers use."""
    found = {name for function in outline.functions for name in _declared_inside(function.body)}
    for each in outline.declarations:
        if each.kind in ("opaque", "macro"):
            found |= _unparsed_names(each)
        elif each.kind != "include" and not re.fullmatch(r"(?:class|struct) \w+", each.text):
            found.update(_parts(each.name)[-1:], _TYPE.findall(each.text))
            if "friend" in each.text or "," in each.text.partition("(")[0]:
                found |= own_names(each.text)
    return found


def is_definition(declaration: Declaration) -> bool:
    """Whether other files can link to it."""
    kinds = ("function", "empty destructor", "variable", "initializer", "template")
    return declaration.kind in kinds and declaration.is_external and declaration.name != "main"


def definition_keys(declaration: Declaration) -> list[str]:
    """Where `References.definitions` may list a function or variable: as a member, or alone."""
    parts = _parts(declaration.name)
    return ["::".join(parts[-2:]), *parts[-1:]]


class References:
    """Files are known by their place in the arguments. One that is no C++ has no outline."""

    def __init__(
        self,
        paths: Sequence[str],
        outlines: Sequence[Outline | None],
        includes: Sequence[Sequence[int]],
        has_fragments: Sequence[bool],
    ) -> None:
        self._outlines = {n: outline for n, outline in enumerate(outlines) if outline}
        self._compiled = {n for n, path in enumerate(paths) if path.endswith(COMPILED_ENDINGS)}
        self._types = {n for each in self._outlines.values() for n in _TYPE.findall(each.rest)}
        self._words = cache(lambda place: words(self._outlines[place].rest))
        self._declarers: dict[str, list[int]] = defaultdict(list)
        definitions: dict[str, set[int]] = defaultdict(set)
        for place, outline in self._outlines.items():
            for name in declared_names(outline):
                self._declarers[name].append(place)
            for each in filter(is_definition, outline.declarations):
                is_member = not self._types.isdisjoint(_parts(each.name)[:-1])
                definitions[definition_keys(each)[0 if is_member else -1]].add(place)
        self.definitions = {key: tuple(sorted(places)) for key, places in definitions.items()}
        self.links: list[set[int]] = [set() for _ in paths]
        """For each file, the compiled files that may define what it declares."""
        for place in self._compiled:
            for other in set(self._declarers_of(place, includes[place], has_fragments)) - {place}:
                self.links[other].add(place)

    def leading_to(self, places: Iterable[int]) -> frozenset[str]:
        """The names whose use may make the linker take one of these files."""
        users: dict[object, list[object]] = defaultdict(list)
        for place, outline in self._outlines.items():
            for each, mentioned in mentions(outline):
                node, names = object(), self._names_of(each)
                users[node] += names
                # Any symbol of a compiled file brings the whole file.
                if place in self._compiled and (is_definition(each) or each.kind == "opaque"):
                    users[place] += names
                for word in mentioned:
                    users[word] += (node, place)
        found = reachable(list[object](places), lambda node: users.get(node, ()))
        return frozenset(name for name in found if isinstance(name, str))

    def _declarers_of(
        self, place: int, includes: Sequence[int], has_fragments: Sequence[bool]
    ) -> Iterator[int]:
        if (outline := self._outlines.get(place)) is None:
            yield from includes
            return
        is_understood = not has_fragments[place]
        for each in outline.declarations:
            if is_definition(each) or each.kind == "opaque":
                names = self._names_of(each)
                found = {n for name in names for n in self._declarers.get(name, ())}
                if _OPERATOR.match(own := "".join(_parts(each.name)[-1:])):
                    # It may be declared apart from its operands' types.
                    declaring = self._declarers.get(own, ())
                    found.update(n for n in declaring if not names or names & self._words(n))
                is_understood &= not found.isdisjoint(includes)
                yield from found
        # What a generated fragment declares cannot be read.
        yield from (n for n in includes if has_fragments[n] and not is_understood)

    def _names_of(self, declaration: Declaration) -> set[str]:
        """The names through which code can come to use a declaration."""
        parts = _parts(declaration.name)
        if declaration.kind == "include":
            return set()
        if not parts or declaration.kind == "opaque":
            return _unparsed_names(declaration)
        if classes := self._types.intersection(parts[:-1]):
            return classes
        if _OPERATOR.match(parts[-1]):
            return self._types & words(declaration.text)
        return {parts[-1], *_TYPE.findall(declaration.text)}


def mentions(outline: Outline) -> Iterator[tuple[Declaration, set[str]]]:
    """Each declaration with all the names in it and in the bodies of its functions."""
    starts = [function.first_line for function in outline.functions]
    for each in outline.declarations:
        first, last = (bisect_left(starts, n) for n in (each.first_line, each.last_line + 1))
        yield each, words(" ".join([each.text, *(f.body for f in outline.functions[first:last])]))


def _parts(name: str) -> list[str]:
    """Of a qualified name, without template arguments."""
    found = _OPERATOR.search(name)
    parts = re.findall(r"\w+", re.sub("<.*>", "", name[: found.start()] if found else name))
    return [*parts, name[found.start() :]] if found else parts


def _declared_inside(code: str) -> set[str]:
    return {a or b for a, b in _DECLARED_INSIDE.findall(without_literals(code))}


def _unparsed_names(declaration: Declaration) -> set[str]:
    """What a macro's call, or other code that was not understood, may declare."""
    if re.match(r"\w*TEST\w* ?\(", declaration.text):
        return set()
    head, _, block = declaration.text.partition("{")
    is_function = re.search(r"\)[\w ]*$", head) and "class" not in words(head)
    is_alone = is_function and declaration.kind == "opaque" and is_one_block("{" + block)
    return own_names(re.sub(r"^\w+ ?\(", "", head if is_alone else declaration.text))
