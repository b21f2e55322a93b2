"""A source file as function bodies, whose execution a trace shows, and everything else."""

from typing import NamedTuple


class Function(NamedTuple):
    """A function whose body has an effect only when it is called at run time."""

    key: str
    """The name, then a tab and what tells it from its namesakes. Editing the body keeps it."""
    first_line: int
    last_line: int
    body: str
    """Without comments and layout."""

    @property
    def name(self) -> str:
        return self.key.partition("\t")[0]


class Declaration(NamedTuple):
    """One item of a C++ file at namespace scope, less the bodies of its `Function`s."""

    kind: str
    """`include`, `macro`, `template`, `function`, `variable`, `initializer` (it may run code at
    start-up), `empty destructor` (clang may put that of the base class in its place), `opaque` (it
    is not understood, or its execution is not seen) or `other`."""
    scope: str
    """The namespaces and `#if` conditions around it."""
    text: str
    first_line: int
    last_line: int
    name: str = ""
    is_external: bool = False
    """Other files can link to this function or variable."""


class Outline(NamedTuple):
    functions: list[Function]
    rest: str
    """All but the functions' bodies, without comments and layout."""
    declarations: tuple[Declaration, ...] = ()
