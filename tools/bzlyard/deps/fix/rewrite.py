"""Makes the edits of findings in the text of one BUILD file."""

import ast
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bzlyard.base.errors import UserError
from bzlyard.deps.analysis.calls import Call, Spelling, call_at, pip_name, summands, wrapped_list
from bzlyard.deps.model import MISSING, Proposal
from bzlyard.graph.edit import lists
from bzlyard.graph.edit.source import Edit, Source, quote, string_value
from bzlyard.graph.model import Graph
from bzlyard.graph.selects import DEFAULT_CONDITION
from bzlyard.graph.syntax import loaded_symbols


def rewrite(
    source: Source, graph: Graph, proposals: Sequence[Proposal]
) -> tuple[Source, dict[Proposal, str]]:
    """The edited file, and why each edit that is left out could not be made."""
    spelling = Spelling(proposals[0].package, graph.externals)
    has_requirement = "requirement" in loaded_symbols(source.tree)
    refused: dict[Proposal, str] = {}
    by_statement: dict[tuple[int, int], list[Proposal]] = defaultdict(list)
    for proposal in proposals:
        spans = ((s.lineno, s.end_lineno or s.lineno) for s in source.tree.body)
        span = next((s for s in spans if s[0] <= proposal.line <= s[1]), (proposal.line,) * 2)
        by_statement[span].append(proposal)
    text = source.text
    # From the bottom up, and on one statement at a time, so that each edit parses little.
    for (first, last), some in sorted(by_statement.items(), reverse=True):
        start, end = source.line_start(first), source.line_start(last + 1)
        # The first line end tells the editor which kind the file has.
        newline = source.text[len(source.line(1)) : source.line_start(2)] or "\n"
        part = Source(source.path, (newline + text[start:end]).encode())
        for proposal in sorted(some, key=lambda p: (-p.line, p.finding.code)):
            target = graph.targets[proposal.targets[0]]
            editor = _Editor(part, proposal.line - first + 2, spelling)
            try:
                if proposal.finding.code == MISSING:
                    editor.add(proposal, target.deps, has_requirement)
                if proposal.finding.code != MISSING or proposal.moved_from:
                    # A macro's own parameter may have no default.
                    editor.remove(proposal, may_drop_argument=target.macro in ("", target.kind))
                part = editor.source
            except UserError as error:
                refused[proposal] = error.message
        text = text[:start] + part.text[len(newline) :] + text[end:]
    return source.with_text(text), refused


class _Editor:
    """Edits the call on one line. Raises UserError where it cannot."""

    def __init__(self, source: Source, line: int, spelling: Spelling) -> None:
        self.source, self._line, self._spelling = source, line, spelling

    def _call(self) -> Call:
        call = call_at(self.source, self._line, self._spelling)
        if call is None:
            raise UserError("its line does not hold exactly one call with keyword arguments")
        return call

    def remove(self, proposal: Proposal, *, may_drop_argument: bool) -> None:
        count = 0
        while True:
            call = self._call()
            entries = [e for e in call.entries if e.is_for(proposal.dep)]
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

    def add(self, proposal: Proposal, present: Sequence[str], has_requirement: bool) -> None:
        call = self._call()
        argument = _argument_for(call, proposal.attribute, present)
        keyword = call.arguments.get(argument)
        distribution = pip_name(proposal.dep).removeprefix("pip:")
        is_requirement = has_requirement and distribution and proposal.dep.endswith(":pkg")
        item = f"requirement({quote(distribution)})" if is_requirement else quote(proposal.written)
        holder = next(self._holders(keyword.value, proposal), None) if keyword else None
        if holder is not None and is_requirement:
            edits = lists.add_expressions(self.source, holder, [item])
        elif holder is not None:
            edits = lists.add_strings(self.source, holder, [proposal.written])
        elif keyword is None:
            if any(each.arg is None for each in call.node.keywords):
                raise UserError(f"the call takes arguments from `**`, which may hold `{argument}`")
            edits = lists.add_argument(self.source, call.node, argument, self._new(proposal, item))
        else:
            edits = [self._extend(keyword, self._new(proposal, item))]
        self.source = self.source.apply(edits)

    def _holders(self, value: ast.expr, proposal: Proposal) -> Iterator[ast.List]:
        """The lists in a sum that apply exactly when the proposal does."""
        for part in summands(value):
            function, wrapped = wrapped_list(part)
            if proposal.wrapper:
                if wrapped is not None and function == proposal.wrapper:
                    yield wrapped
            elif not proposal.branch:
                if isinstance(part, ast.List):
                    yield part
            elif function == "select":
                branches = self._branches(part)
                holder = branches.get(proposal.branch[0])
                if isinstance(holder, ast.List) and branches.keys() == set(proposal.branch):
                    yield holder

    def _branches(self, select: ast.expr) -> dict[str, ast.expr]:
        table = select.args[0] if isinstance(select, ast.Call) else None
        pairs = zip(table.keys, table.values, strict=True) if isinstance(table, ast.Dict) else ()
        return {self._spelling.read((key and string_value(key)) or ""): v for key, v in pairs}

    def _new(self, proposal: Proposal, item: str) -> str:
        if proposal.wrapper:
            return f"{proposal.wrapper}([{item}])"
        if not proposal.branch:
            return f"[{item}]"
        wanted = proposal.branch[0]
        conditions = [*sorted(set(proposal.branch) - {DEFAULT_CONDITION}), DEFAULT_CONDITION]
        rows = (f"{quote(self._spelling.write(c))}: [{item * (c == wanted)}]" for c in conditions)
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


def _argument_for(call: Call, attribute: str, present: Sequence[str]) -> str:
    """A macro may call its dependencies something else, such as `protodeps`."""
    listed = [entry.label in present for entry in call.entries if entry.argument == attribute]
    if attribute != "deps" or (attribute in call.arguments and (any(listed) or not listed)):
        return attribute
    own = ("implementation_deps", "pyi_deps", "option_deps", "runtime_deps", "dynamic_deps")
    named = [
        entry.argument
        for entry in call.entries
        if entry.label in present
        and entry.argument not in own
        and entry.holder in summands(call.arguments[entry.argument].value)
    ]
    return named[0] if named else attribute
