"""Outlines C and C++ with tree-sitter, before preprocessing.

The parser guesses around macros. So a body counts as a `Function` only if its head is free of
macros and its braces match; what the parser did not understand is `opaque`.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator

import tree_sitter_cpp
from tree_sitter import Language, Node, Parser

from bzlyard.trace.sources.model import Declaration, Function, Outline
from bzlyard.trace.sources.tokens import is_one_block, without_layout, without_literals, words

_LANGUAGE = Language(tree_sitter_cpp.language())
# Annotations that only produce warnings, and that the parser would stumble over.
_ANNOTATION = re.compile(
    rb"\b(?=[A-Z]{2}|absl_)(?:[A-Z_]*(?:GUARDED_BY|LOCKS_REQUIRED|LOCKS_EXCLUDED|LOCK_FUNCTION|ACQUIRED_AFTER"
    rb"|ACQUIRED_BEFORE|_DEPRECATED)\((?:[^()]++|\([^()]*+\))*+\)"
    rb"|(?:[A-Z_]*(?:MUST_USE_RESULT|LIFETIME_BOUND|ATTRIBUTE_UNUSED|THREAD_SAFETY_ANALYSIS"
    rb"|DEPRECATE_AND_INLINE)|absl_nonnull|absl_nullable)\b(?:\(\))?)"
    rb"|\[\[(?:nodiscard|maybe_unused|noreturn)\]\]"
)
# The parser does not know `= {}` as a default argument.
_EMPTY_DEFAULT = re.compile(rb"(?<== )\{\}(?=\s*[,)])")
# Nor a declaration as an argument, as in `ASSIGN_OR_RETURN(Shape* shape, ...)`.
_ASSIGNED = re.compile(rb"((?:ASSIGN_OR_RETURN|AND_ASSIGN)\(\s*)\w([\w\s:<>*&]*+)(?=,)")
_MISLEADING = re.compile(rb"^[ \t]*#[ \t]*(?:line\b|\d|pragma clang attribute)", re.MULTILINE)
_UNSEEN = re.compile(r"__global__|__device__|\bnaked\b|(?i:no_?instrument)")
_MACRO = re.compile(r"__\w+|[A-Z][A-Z\d]*_[A-Z\d_]*|[A-Z][A-Z\d]{3,}")
_BRACE_OR_DIRECTIVE = re.compile(r"([{}])|#\s*(\w*)")
_ANONYMOUS = re.compile(r"(?:^|;)(?:inline )?namespace;")
_PLAIN_DIRECTIVE = re.compile(r"#\s*(undef|error|warning|pragma\s+(once|\w+\s+diagnostic))")
_BRANCHES = frozenset("elif elifdef elifndef else endif".split())
_CONDITIONALS = frozenset(f"preproc_{name}" for name in ("if", "ifdef", "elif", "elifdef", "else"))
_CLASSES = ("class_specifier", "struct_specifier", "union_specifier")
_INERT = frozenset(
    """alias_declaration concept_definition enum_specifier namespace_alias_definition
    static_assert_declaration type_definition using_declaration""".split()
)
_PLAIN_TYPE = re.compile(
    r"(?:(?:::)?(?:std|absl)::)?(?:u?int\d+_t|size_t|string|string_view|once_flag|mutex)"
)
# With these in its head, a body matters to the compiler too.
_COMPILE_TIME = frozenset("auto consteval constexpr decltype requires template".split())


def outline(source: bytes, *, is_header: bool) -> Outline | None:
    """None if the compiler would number the lines otherwise, or gives attributes to many."""
    source = source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    if b"\r" in source or _MISLEADING.search(source):
        return None
    blanked = _ANNOTATION.sub(lambda found: _blank(found[0]), source)
    blanked = _ASSIGNED.sub(lambda found: found[1] + b"0" + _blank(found[2]), blanked)
    blanked = _EMPTY_DEFAULT.sub(b"0 ", blanked)
    reader = _Reader(source, is_header)
    root = Parser(_LANGUAGE).parse(blanked + b"\n").root_node
    declarations = tuple(reader.declarations([root] if root.is_error else root.children, ""))
    return Outline(reader.functions, reader.text(0, len(source), 0), declarations)


class _Reader:
    def __init__(self, source: bytes, is_header: bool) -> None:
        self.functions: list[Function] = []
        self._source, self._is_header = source, is_header
        self._bodies: list[tuple[int, int]] = []
        self._keys: Counter[str] = Counter()

    def text(self, start: int, end: int, first_body: int | None = None) -> str:
        """A part of the file, without the bodies that were found from `first_body` on."""
        parts = []
        for body_start, body_end in self._bodies[first_body:] if first_body is not None else ():
            parts.append(self._source[start:body_start])
            start = body_end
        parts.append(self._source[start:end])
        return without_layout(b"{...}".join(parts).decode("latin-1"))

    def declarations(self, nodes: list[Node], scope: str) -> Iterator[Declaration]:
        for node in nodes:
            body = node.child_by_field_name("body")
            if node.type == "comment" or not (node.is_named or node.type == ";"):
                continue
            if node.type in ("namespace_definition", "linkage_specification") and body:
                inner = f"{scope}{self.text(node.start_byte, body.start_byte)};"
                is_list = body.type == "declaration_list"
                yield from self.declarations(body.children if is_list else [body], inner)
            elif node.type in _CONDITIONALS:
                test = node.child_by_field_name("condition") or node.child_by_field_name("name")
                end = (test or node.children[0]).end_byte
                inner = f"{scope}{self.text(node.start_byte, end)};"
                yield from self.declarations([c for c in node.children if c.end_byte > end], inner)
            else:
                first_body = len(self._bodies)
                kind, name = self._classify(node, scope)
                text = self.text(node.start_byte, node.end_byte, first_body)
                if _UNSEEN.search(text) and kind != "macro":
                    kind = "opaque"
                is_hidden = _ANONYMOUS.search(scope) and 'extern "C"' not in scope
                is_external = not is_hidden and not _has(node, "static")
                lines = node.start_point[0] + 1, node.end_point[0] + 1
                yield Declaration(kind, scope, text, *lines, name, is_external)

    def _classify(self, node: Node, scope: str) -> tuple[str, str]:
        """The kind and the name of a declaration. Notes the functions in it."""
        if node.type == "preproc_include":
            return "include", _text(node.child_by_field_name("path")).strip()
        if node.type in ("preproc_def", "preproc_function_def"):
            return "macro", _text(node.child_by_field_name("name"))
        if node.type == "preproc_call":
            return "other" if _PLAIN_DIRECTIVE.match(_text(node)) else "opaque", ""
        if node.type == "template_declaration":
            if node.has_error and not _is_one_item(self._code(node)):
                return "opaque", ""
            return _template(node.children[-2 if node.children[-1].type == ";" else -1])
        if node.type == "function_definition":
            return self._function(node, scope, ""), _name(node)
        if node.type in _CLASSES:
            return self._class(node, scope, ""), _name(node)
        if node.type == "declaration" and not node.has_error:
            return _variable(node, self._is_header), _name(node)
        is_inert = node.type in _INERT or _text(node) == ";"
        return "other" if is_inert and not node.has_error else "opaque", ""

    def _code(self, node: Node) -> str:
        return self.text(node.start_byte, node.end_byte)

    def _class(self, node: Node, scope: str, outer: str) -> str:
        body = node.child_by_field_name("body")
        if body is None:
            return "other"
        if not is_one_block(self._code(body)) or _follows_error(node):
            return "opaque"
        self._members(body, scope, f"{outer}{_name(node)}::")
        return "initializer" if _has_inline_initializer(body) else "other"

    def _members(self, parent: Node, scope: str, prefix: str) -> None:
        for node in parent.named_children:
            if node.type == "function_definition":
                self._function(node, scope, prefix)
            elif node.type in _CLASSES:
                self._class(node, scope, prefix)
            elif node.type in _CONDITIONALS or node.type == "field_declaration":
                self._members(node, scope, prefix)

    def _function(self, node: Node, scope: str, prefix: str) -> str:
        defaulted = next((c for c in node.children if c.type == "default_method_clause"), None)
        body, signature = node.child_by_field_name("body") or defaulted, _function_declarator(node)
        if body is None or signature is None or _follows_error(node):
            return "opaque"
        start = next(c for c in node.children if c == body or c.type == "field_initializer_list")
        head = [child for child in node.children if child.end_byte <= start.start_byte]
        head_text = without_layout(" ".join(map(_text, head)))
        name, code = _name(node), self.text(start.start_byte, node.end_byte)
        parameters = without_layout(_text(signature.child_by_field_name("parameters")))
        outside = words(head_text.replace(parameters, "", 1))
        has_type = node.child_by_field_name("type") is not None
        if (
            any(child.has_error for child in head)
            or not (has_type or re.search(r"::|~|\boperator\b", prefix + name))
            or any(map(_MACRO.fullmatch, outside - words(name) if has_type else outside))
            or "[[" in head_text
            or outside & {"class", "namespace", "try"}
            or _UNSEEN.search(head_text)
            or not (defaulted or is_one_block(self._code(body)))
            or not _has_only_branches(code)
        ):
            return "opaque"
        if "~" in name and (defaulted or code.replace(" ", "") == "{}"):
            return "empty destructor"
        if not defaulted and not _COMPILE_TIME & words(head_text):
            key = hashlib.sha256(f"{scope}{prefix}{head_text}".encode()).hexdigest()[:12]
            self._keys[key] += 1
            spaces = "".join(f"{n}::" for n in re.findall(r"namespace ([\w:]+);", scope))
            key = f"{spaces}{prefix}{name}\t{key}.{self._keys[key]}"
            lines = node.start_point[0] + 1, node.end_point[0] + 1
            self.functions.append(Function(key, *lines, code))
            self._bodies.append((start.start_byte, node.end_byte))
        return "function"


def _blank(text: bytes) -> bytes:
    return re.sub(rb"[^\n]", b" ", text)


def _text(node: Node | None) -> str:
    return (node.text or b"").decode("latin-1") if node else ""


def _has(node: Node, specifier: str) -> bool:
    return any(child.child_count <= 1 and _text(child) == specifier for child in node.children)


def _follows_error(node: Node) -> bool:
    """The parser may have split off the start of this declaration, such as a macro."""
    before = node.prev_sibling
    while before and before.type == "comment":
        before = before.prev_sibling
    if before and before.type in _CONDITIONALS:
        return before.has_error
    while before and not before.is_error and before.children:
        before = before.children[-1]
    return bool(before and (before.is_error or before.is_missing))


def _is_one_item(code: str) -> bool:
    """Whether this is one declaration or one definition, and nothing before or after it."""
    head, brace, rest = without_literals(code).removesuffix(";").strip().partition("{")
    return ";" not in head and (not brace or is_one_block(brace + rest))


def _has_only_branches(code: str) -> bool:
    """Whether a body's directives are whole `#if` groups, whose branches close what they open."""
    depth = 0
    group_depths: list[int] = []
    for brace, name in _BRACE_OR_DIRECTIVE.findall(without_literals(code)) if "#" in code else ():
        if brace:
            depth += 1 if brace == "{" else -1
        elif name.startswith("if"):
            group_depths.append(depth)
        elif name not in _BRANCHES or group_depths[-1:] != [depth]:
            return False
        elif name == "endif":
            group_depths.pop()
    return not group_depths


def _declarators(node: Node) -> Iterator[Node]:
    """From the whole declarator inwards to the name."""
    inner = node.child_by_field_name("declarator")
    while inner:
        yield inner
        if inner.type in ("reference_declarator", "parenthesized_declarator"):
            inner = inner.named_children[-1] if inner.named_children else None
        elif inner.type == "qualified_identifier":
            inner = inner.child_by_field_name("name")
        else:
            inner = inner.child_by_field_name("declarator")


def _function_declarator(node: Node) -> Node | None:
    """None for a pointer to a function too."""
    chain = list(_declarators(node))
    if any(each.type == "parenthesized_declarator" for each in chain):
        return None
    return next((each for each in chain if each.type.endswith("function_declarator")), None)


def _name(node: Node) -> str:
    named = (each for each in _declarators(node) if not each.type.endswith("declarator"))
    return without_layout(_text(next(named, None) or node.child_by_field_name("name")))


def _template(inner: Node) -> tuple[str, str]:
    """A template's variables are initialized at start-up wherever some code mentions them."""
    while inner.type == "template_declaration":
        inner = inner.named_children[-1]
    if inner.type == "declaration":
        is_function = _function_declarator(inner) is not None and "::" not in _name(inner)
        starts = not is_function and _variable(inner, is_header=True) == "initializer"
    else:
        starts = inner.type in _CLASSES and _has_inline_initializer(inner)
    return "initializer" if starts else "template", _name(inner)


def _has_inline_initializer(parent: Node) -> bool:
    return any(
        _has(node, "inline") and _variable(node, is_header=True) == "initializer"
        if node.type in ("field_declaration", "declaration")
        and node.child_by_field_name("declarator")
        else node.type != "function_definition" and _has_inline_initializer(node)
        for node in parent.named_children
    )


def _variable(node: Node, is_header: bool) -> str:
    """The kind of a declaration that has no function body."""
    type_node, chain = node.child_by_field_name("type"), list(_declarators(node))
    if type_node is None or len(node.children_by_field_name("declarator")) != 1:
        return "initializer"
    if signature := _function_declarator(node):
        # Without knowing the names, `Registrar r(kName);` looks like a function.
        parameters = (signature.child_by_field_name("parameters") or signature).named_children
        may_be_variable = type_node.type != "primitive_type" or _text(type_node) != "void"
        may_be_variable &= not is_header or _has(node, "static") or _has(node, "inline")
        if may_be_variable and parameters and not any(map(_is_parameter, parameters)):
            return "initializer"
        return "opaque" if "__attribute__" in _text(node) else "other"
    value = chain[0].child_by_field_name("value") or node.child_by_field_name("default_value")
    if _has(node, "extern") and value is None:
        return "other"
    if "__attribute__" in _text(node) or "[[" in _text(node):
        return "initializer"
    if _has(node, "constexpr") or _has(node, "constinit"):
        return "variable"
    is_plain = (
        type_node.type in ("primitive_type", "sized_type_specifier")
        or _PLAIN_TYPE.fullmatch(_text(type_node))
        or any(each.type == "pointer_declarator" for each in chain)
    )
    # A name in the value may be a macro, or an object with a conversion.
    is_literal = words(without_layout(_text(value))) <= {"true", "false", "nullptr", "NULL"}
    return "variable" if is_plain and is_literal else "initializer"


def _is_parameter(node: Node) -> bool:
    """Whether this cannot be read as an argument."""
    declarator = node.child_by_field_name("declarator")
    if declarator and "function" in declarator.type:
        return False
    return (declarator is not None and declarator.type == "identifier") or any(
        child.type in ("primitive_type", "type_qualifier") for child in node.children
    )
