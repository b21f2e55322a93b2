"""Makes the edits of findings in the text of one BUILD file."""

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from bzlyard.base.errors import UserError
from bzlyard.deps.analysis.calls import (
    DEP_FUNCTIONS,
    Call,
    LabelSpelling,
    call_at,
    statements_at,
    summands,
    wrapped_list,
)
from bzlyard.deps.languages.registry import LANGUAGES
from bzlyard.deps.model import Branch, ProposedEdit
from bzlyard.deps.sources import are_exclusive, os_of
from bzlyard.graph.edit import lists
from bzlyard.graph.edit.source import Edit, Source, quote, string_value
from bzlyard.graph.model import Graph
from bzlyard.graph.selects import DEFAULT_CONDITION
from bzlyard.graph.syntax import loaded_symbols

# These hold other dependencies than those of `deps`, whatever a macro calls that one.
_OTHER_DEPS = {"runtime_deps", "dynamic_deps"}.union(
    *(k.attributes[1:] for k in LANGUAGES.values())
)


def rewrite(
    source: Source, graph: Graph, proposals: Sequence[ProposedEdit]
) -> tuple[Source, dict[ProposedEdit, str]]:
    """The edited file, and why each edit that is left out could not be made."""
    spelling = LabelSpelling(proposals[0].package, graph.externals)
    loaded = loaded_symbols(source.tree)
    refused: dict[ProposedEdit, str] = {}
    by_statement: dict[tuple[int, int], list[ProposedEdit]] = defaultdict(list)
    for proposal in proposals:
        spans = ((s.lineno, s.end_lineno or s.lineno) for s in statements_at(source, proposal.line))
        by_statement[next(spans, (proposal.line, proposal.line))].append(proposal)
    pieces, position = [], len(source.text)
    # From the bottom up, and on one statement at a time, so that each edit parses little.
    for (first, last), some in sorted(by_statement.items(), reverse=True):
        start, end = source.line_start(first), source.line_start(last + 1)
        # The first line end tells the editor which kind the file has.
        newline = source.text[len(source.line(1)) : source.line_start(2)] or "\n"
        part = Source(source.path, (newline + source.text[start:end]).encode())
        for proposal in sorted(some, key=lambda p: (-p.line, p.finding.code)):
            target = graph.targets[proposal.targets[0]]
            editor = _Editor(part, proposal.line - first + 2, spelling)
            try:
                for branch in (proposal.branches or [()]) if proposal.is_addition else ():
                    editor.add(proposal, branch, target.deps, loaded)
                if not proposal.is_addition or proposal.moved_from:
                    # A macro's own parameter may have no default.
                    editor.remove(proposal, may_drop_argument=target.macro in ("", target.kind))
                part = editor.source
            except UserError as error:
                refused[proposal] = error.message
        pieces += [source.text[end:position], part.text[len(newline) :]]
        position = start
    return source.with_text("".join([source.text[:position], *reversed(pieces)])), refused


class _Editor:
    """Edits the call on one line. Raises UserError where it cannot."""

    def __init__(self, source: Source, line: int, spelling: LabelSpelling) -> None:
        self.source, self._line, self._spelling = source, line, spelling

    def _call(self) -> Call:
        call = call_at(self.source, self._line, self._spelling)
        if call is None:
            raise UserError("its line does not hold exactly one call with keyword arguments")
        return call

    def remove(self, proposal: ProposedEdit, *, may_drop_argument: bool) -> None:
        count = 0
        while True:
            call = self._call()
            entries = call.entries_for(proposal.dep)
            entries = [e for e in entries if proposal.moved_from in ("", e.argument)]
            if not entries:
                break
            _, node, holder, argument = entries[0]
            if proposal.moved_from and holder not in summands(call.arguments[argument].value):
                raise UserError(f"it stands under a condition in `{argument}`")
            self.source = self.source.apply(lists.remove_items(self.source, holder, [node]))
            if len(holder.elts) == 1:
                self._drop_empty_list(argument, may_drop_argument)
            count += 1
        if not count:
            raise UserError("it is not written in the call, but comes from a variable or a macro")

    def _drop_empty_list(self, argument: str, may_drop_argument: bool) -> None:
        call, source = self._call(), self.source
        keyword = call.arguments[argument]
        parts = summands(keyword.value)
        index = next((i for i, part in enumerate(parts) if source.segment(part) == "[]"), None)
        if index is None:
            return
        spans = [source.span(part) for part in parts]
        if len(parts) > 1:
            start, end = (
                (spans[index - 1][1], spans[index][1]) if index else (spans[0][0], spans[1][0])
            )
            if source.text[start:end].replace(" ", "") in ("+[]", "[]+"):
                self.source = source.apply([Edit(start, end, "")])
        elif may_drop_argument and "#" not in source.line(keyword.lineno):
            self.source = source.apply(lists.remove_items(source, call.node, [keyword]))

    def add(
        self,
        proposal: ProposedEdit,
        branch: Branch,
        present: Sequence[str],
        loaded: Collection[str],
    ) -> None:
        """`present` are the target's dependencies, and `loaded` the symbols that the file loads."""
        call, source = self._call(), self.source
        argument = _argument_for(call, proposal.attribute, present)
        keyword = call.arguments.get(argument)
        made = _as_function_call(proposal.dep, loaded)
        item = made or quote(proposal.written)
        parts = summands(keyword.value) if keyword else []
        if holder := next(self._holders(parts, proposal.wrapper, branch), None):
            edits = (
                lists.add_expressions(source, holder, [item])
                if made
                else lists.add_strings(source, holder, [proposal.written])
            )
        elif not proposal.wrapper and (row := next(self._new_rows(parts, branch, item), None)):
            edits = [row]
        elif keyword is not None:
            edits = [self._extend(keyword, self._new(proposal.wrapper, branch, item))]
        elif any(each.arg is None for each in call.node.keywords):
            raise UserError(f"the call takes arguments from `**`, which may hold `{argument}`")
        else:
            value = self._new(proposal.wrapper, branch, item)
            edits = lists.add_argument(source, call.node, argument, value)
        self.source = source.apply(edits)

    def _holders(
        self, parts: Sequence[ast.expr], wrapper: str, branch: Branch
    ) -> Iterator[ast.List]:
        """The lists in a sum that apply exactly when the new dependency is needed."""
        for part in parts:
            function, wrapped = wrapped_list(part)
            if wrapper:
                if wrapped is not None and function == wrapper:
                    yield wrapped
            elif not branch:
                if isinstance(part, ast.List):
                    yield part
            elif function == "select":
                rows = self._rows(part)
                holder = rows[branch[0]][1] if branch[0] in rows else None
                is_same = rows.keys() == set(branch) or _tells_systems(branch[0], rows)
                if isinstance(holder, ast.List) and is_same:
                    yield holder

    def _new_rows(self, parts: Sequence[ast.expr], branch: Branch, item: str) -> Iterator[Edit]:
        """Gives an operating system a row in a `select` on systems, whose default is empty."""
        for part in parts if branch else ():
            rows = self._rows(part) if wrapped_list(part)[0] == "select" else {}
            key, default = rows.get(DEFAULT_CONDITION, (None, None))
            is_new = all(are_exclusive(branch, (other,)) for other in rows if os_of(other))
            if key and default and is_new and _tells_systems(branch[0], rows):
                start, indent = self.source.span(key)[0], self.source.indent(key.lineno)
                is_first = start == self.source.line_start(key.lineno) + len(indent)
                gap = f"\n{indent}" if is_first else " "
                if self.source.segment(default) == "[]":
                    yield Edit(start, start, f"{quote(branch[0])}: [{item}],{gap}")

    def _rows(self, select: ast.expr) -> dict[str, tuple[ast.expr | None, ast.expr]]:
        """The key and the value of each row, by its condition."""
        table = select.args[0] if isinstance(select, ast.Call) else None
        pairs = zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ()
        return {self._spelling.read((k and string_value(k)) or ""): (k, v) for k, v in pairs}

    def _new(self, wrapper: str, branch: Branch, item: str) -> str:
        """An expression that lists one item, under its condition."""
        if wrapper:
            return f"{wrapper}([{item}])"
        if not branch:
            return f"[{item}]"
        conditions = [*sorted(set(branch) - {DEFAULT_CONDITION}), DEFAULT_CONDITION]
        rows = (
            f"{quote(self._spelling.write(c))}: [{item * (c == branch[0])}]" for c in conditions
        )
        return "select({\n" + "".join(f"    {row},\n" for row in rows) + "})"

    def _extend(self, keyword: ast.keyword, more: str) -> Edit:
        value = keyword.value
        start, end = self.source.span(value)
        if isinstance(value, ast.Constant) and value.value is None:
            return Edit(start, end, more)
        if not isinstance(
            value,
            ast.BinOp
            | ast.Call
            | ast.Name
            | ast.List
            | ast.ListComp
            | ast.Subscript
            | ast.Attribute,
        ):
            raise UserError(f"`{keyword.arg}` is not a list or a sum of lists")
        indent = self.source.indent(value.end_lineno or value.lineno)
        return Edit(end, end, " + " + more.replace("\n", f"\n{indent}"))


def _tells_systems(wanted: str, conditions: Collection[str]) -> bool:
    """Whether a condition, and those of a `select`, are operating systems or the default."""
    return bool(os_of(wanted)) and all(os_of(k) or k == DEFAULT_CONDITION for k in conditions)


def _as_function_call(dep: str, loaded: Collection[str]) -> str:
    """Such as `requirement("numpy")`, if the file loads a function that makes the label."""
    for name, function in DEP_FUNCTIONS.items():
        if name in loaded and function.makes(dep) and (argument := function.argument_for(dep)):
            return f"{name}({quote(argument)})"
    return ""


def _argument_for(call: Call, attribute: str, present: Sequence[str]) -> str:
    """A macro may call its dependencies something else, such as `protodeps`."""
    listed = [entry.label in present for entry in call.entries if entry.argument == attribute]
    if attribute != "deps" or (attribute in call.arguments and (any(listed) or not listed)):
        return attribute
    named = [
        entry.argument
        for entry in call.entries
        if entry.label in present
        and entry.argument not in _OTHER_DEPS
        and entry.holder in summands(call.arguments[entry.argument].value)
    ]
    return named[0] if named else attribute
