"""The Python functions that the prelude calls. They only read the tree and record declarations."""

import ast
import json
import re
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.graph import syntax
from bzlyard.graph.label import repo_of, resolve
from bzlyard.graph.static.eval import schema
from bzlyard.graph.static.eval.schema import RuleClass
from bzlyard.graph.static.repositories import Repositories

_FRAME = re.compile(r"^  \* (.*:\d+), in (\S+)$", re.MULTILINE)
_OUTERMOST = re.compile(r"\n  \* .*:(\d+), in <module>\n(?:      .*\n)*(?:  \* (.).*, in (\S+)\n)?")


def user_frames(stack: str) -> list[tuple[str, str]]:
    """The (location, function) of each frame in a user's file, outermost first."""
    return [frame for frame in _FRAME.findall(stack) if not frame[0].startswith("<")]


def outermost_call(stack: str) -> tuple[int, str]:
    """The line of the top-level call, and the macro that it called, if any."""
    found = _OUTERMOST.search(stack)
    if found is None:
        return 1, ""
    macro = found[3] or ""
    if found[2] == "<" and macro in ("rule_instance", "stand_in"):
        macro = ""
    elif found[2] == "<" and macro == "symbolic_macro":
        # Its name is only in the frame's source line.
        macro = "".join(re.findall(r"(\w+)\(", found[0])[:1])
    return int(found[1]), macro


class Context:
    """Receives the calls made while one file runs. This base is the top level of a .bzl file."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.uses: dict[int, set[str]] = {}
        self.defines_rules = False
        self.progress = 0
        """How many targets have been declared."""

    def touch(self, reasons: list[str], stack: str) -> None:
        self.uses.setdefault(outermost_call(stack)[0], set()).update(reasons)

    def stand_in(self, reason: str, attrs: dict[str, Any], stack: str) -> None:
        self.touch([reason], stack)

    def instantiate(self, rule: RuleClass, attrs: dict[str, Any], stack: str) -> None:
        raise ValueError(f"{rule.kind or 'a rule'} cannot be called here")


class Host:
    def __init__(self, repositories: Repositories) -> None:
        self.context = Context("//")
        self._repositories = repositories
        self._rules: list[RuleClass] = []

    def functions(self) -> dict[str, Callable[..., Any]]:
        in_context = """
            glob subpackages exports_files existing_rule existing_rules finalizing
            default_visibility directive tag_names touch
        """.split()
        return {name: self._forward(name) for name in in_context} | {
            "package": self._forward("set_defaults"),
            "current_package": lambda: self.context.package,
            "module_name": self._module_name,
            "fail": _fail,
            "format_json": _format_json,
            "parameters": self._parameters,
            "is_json": _is_json,
            "label": self._label,
            "read": self._read,
            "model_rule": lambda *parts: self._add(schema.modelled_class(*parts)),
            "define_rule": self._define_rule,
            "name_rule": self._name_rule,
            "attribute_names": lambda number: list(self._rules[number].attrs),
            "inherited_names": self._inherited_names,
            "instantiate": self._instantiate,
            "stand_in": lambda reason, attrs, stack: self.context.stand_in(
                reason, msgspec.json.decode(attrs), stack
            ),
        }

    def _forward(self, name: str) -> Callable[..., Any]:
        def forward(*arguments: Any) -> Any:
            method = getattr(self.context, name, None)
            if method is None:
                raise ValueError("this function cannot be called from this kind of file")
            return method(*arguments)

        return forward

    def _instantiate(self, call: str) -> None:
        number, attrs, stack = call.split("\n", 2)
        self.context.instantiate(self._rules[int(number)], msgspec.json.decode(attrs), stack)

    def _label(self, text: object, package: str) -> str:
        if not isinstance(text, str):
            raise ValueError(f"a label must be a string, not {type(text).__name__}")
        label = resolve(text, package, self._repositories.names_in(repo_of(package)))
        return "@@" + label.removeprefix("@")

    def _read(self, text: str) -> str:
        label = resolve(text, "//", self._repositories.names)
        try:
            return decode(self._repositories.tree.read(self._repositories.path(label) or ""))
        except OSError as error:
            raise ValueError(f"cannot read {label}: {error.strerror}") from None

    def _parameters(self, function: str) -> list[str] | None:
        """The parameters of the top-level function that prints as `path.name`, if known."""
        path, _, name = function.rpartition(".")
        try:
            body = syntax.parse(path, decode(self._repositories.tree.read(path))).body
        except (OSError, UserError):
            return None
        found = [s for s in body if isinstance(s, ast.FunctionDef) and s.name == name]
        return [argument.arg for argument in found[0].args.args] if found else None

    def _module_name(self) -> str:
        repo = repo_of(self.context.package)
        return next((k for k, name in self._repositories.names.items() if name == repo), repo)

    def _add(self, rule: RuleClass) -> int:
        self._rules.append(rule)
        return len(self._rules) - 1

    def _define_rule(self, description: str) -> int:
        rule = msgspec.json.decode(description, type=RuleClass)
        rule.roles = schema.declared_roles(rule.attrs)
        rule.tools = [self._label(tool, self.context.package) for tool in rule.tools]
        if rule.parent is not None:
            parent = self._rules[rule.parent]
            rule.roles, rule.attrs = parent.roles | rule.roles, parent.attrs | rule.attrs
            rule.tools += parent.tools
        self.context.defines_rules = True
        return self._add(rule)

    def _name_rule(self, number: int, name: str, file: str) -> None:
        rule = self._rules[number]
        if not rule.kind:
            rule.kind, rule.definition = name, f"{file}%{name}"

    def _inherited_names(self, number: int | None) -> list[str]:
        """What `inherit_attrs` gives a symbolic macro; None stands for `"common"`."""
        names = [*schema.COMMON_NAMES]
        if number is not None:
            rule = self._rules[number]
            names += rule.attrs or ("srcs", "hdrs", "deps", "data", "copts", "defines")
            names += schema.TEST_NAMES if rule.kind.endswith("_test") else ()
        return [name for name in names if name != "visibility" and not name.startswith("_")]


def _fail(message: str) -> NoReturn:
    raise ValueError(f"fail: {message}")


def _format_json(text: str, indent: str | None) -> str:
    separators = (",", ":" if indent is None else ": ")
    value = json.loads(text)
    return json.dumps(
        value, sort_keys=True, indent=indent, separators=separators, ensure_ascii=False
    )


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except msgspec.DecodeError:
        return False
    return True
