"""The Python functions that the prelude calls. They only read the tree and record declarations."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NoReturn

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.graph import syntax
from bzlyard.graph.label import repo_of, resolve
from bzlyard.graph.static.eval import schema
from bzlyard.graph.static.eval.guards import Attempts
from bzlyard.graph.static.eval.schema import RuleClass
from bzlyard.graph.static.protocol import setting_key
from bzlyard.graph.static.repositories import Repositories

_FRAME = re.compile(r"^  \* (.*:\d+), in (\S+)$", re.MULTILINE)
_OUTERMOST = re.compile(
    r"\n  \* .*:(\d+), in <module>\n(?:      .*\n|  \* <prelude>:\d+, in bz_try\n)*"
    r"(?:  \* (.).*, in (\S+)\n)?"
)


def user_frames(stack: str) -> list[tuple[str, str]]:
    """The (location, function) of each frame in a user's file, outermost first."""
    return [frame for frame in _FRAME.findall(stack) if not frame[0].startswith("<")]


def has_model_frame(stack: str) -> bool:
    return any(f[0][0] == "<" and not f[0].startswith("<prelude>") for f in _FRAME.findall(stack))


@lru_cache(maxsize=2)  # A macro's loop makes many targets from one place.
def outermost_call(stack: str) -> tuple[int, str]:
    """The line of the top-level call, and the macro that it called, if any."""
    found = _OUTERMOST.search(stack)
    if found is None:
        return 1, ""
    macro = found[3] or ""
    if found[2] == "<" and macro in ("rule_instance", "stand_in", "bz_try_else"):
        macro = ""
    elif found[2] == "<" and macro == "symbolic_macro":
        # Its name is only in the frame's source line.
        macro = "".join(re.findall(r'(?<!_bz_)\b(?!_bz_)(\w+)(?:\(|", \()', found[0])[:1])
    return int(found[1]), macro


class FileContext:
    """Receives the calls made while one file runs. This base is the top level of a .bzl file."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.uses: dict[int, set[str]] = {}
        self.defines_rules = False
        self.load_visibility: tuple[str, ...] = ("public",)
        self.progress = 0
        """How many targets have been declared."""

    def restrict_loads(self, visibility: list[Any]) -> None:
        self.load_visibility = tuple(map(str, visibility))

    def record_use(self, reasons: list[str], stack: str) -> None:
        """Records that the top-level statement under way has used these stand-ins."""
        self.uses.setdefault(outermost_call(stack)[0], set()).update(reasons)

    def stand_in(self, reason: str, kind: str, attrs: dict[str, Any], stack: str) -> None:
        """A call of an unknown function. `kind` is that of the rule, if it is known to be one."""
        self.record_use([reason], stack)

    def instantiate(self, rule: RuleClass, attrs: dict[str, Any], stack: str) -> None:
        raise ValueError(f"{rule.kind or 'a rule'} cannot be called here")


class Host:
    """The prelude reaches each of `functions` as `_host_NAME`."""

    def __init__(self, repositories: Repositories, profile: Mapping[str, Any]) -> None:
        self.context = FileContext("//")
        self.attempts = Attempts()
        self.labels: dict[str, set[str]] = {}
        """The labels of each file, by the path that messages and call stacks show."""
        self._repositories, self._profile = repositories, profile
        self._rules: list[RuleClass] = []

    @contextmanager
    def within(self, context: FileContext) -> Iterator[None]:
        """Sends the calls of rules and stand-ins to `context`."""
        outer, self.context = self.context, context
        try:
            yield
        finally:
            self.context = outer

    def functions(self) -> dict[str, Callable[..., Any]]:
        in_context = """
            glob subpackages exports_files existing_rule existing_rules finalizing
            default_visibility directive tag_names record_use restrict_loads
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
            "setting": self._setting,
            "model_rule": lambda *parts: self._add(schema.modelled_class(*parts)),
            "define_rule": self._define_rule,
            "name_rule": self._name_rule,
            "attribute_names": lambda number: list(self._rules[number].attrs),
            "inherited_names": self._inherited_names,
            "instantiate": self._instantiate,
            "rule_kind": lambda number: self._rules[number].kind,
            "enter": lambda operation: self.attempts.enter(operation),
            "leave": lambda: self.attempts.leave(),
            "stand_in": lambda reason, kind, attrs, stack: self.context.stand_in(
                reason, kind, msgspec.json.decode(attrs), stack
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

    def _setting(self, name: str) -> Any:
        self._repositories.tree.note(setting_key(name))
        return self._profile[name]

    def _parameters(self, function: str, attribute: str) -> list[str] | None:
        """The parameters of the function that prints as `path.name`, if its source tells them."""
        path, _, name = function.rpartition(".")
        try:
            tree = _parsed(path, self._repositories.read(min(self.labels.get(path) or ["//:"])))
        except (OSError, UserError):
            return None
        return syntax.parameters_of(tree, name, attribute)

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
            rule.is_complete &= parent.is_complete
        rule.is_complete &= not self.context.uses
        self.context.defines_rules = True
        return self._add(rule)

    def _name_rule(self, number: int, name: str, file: str) -> None:
        rule = self._rules[number]
        if not rule.kind:
            rule.kind, rule.definition = name, f"{file}%{name}"

    def _inherited_names(self, number: int | None) -> dict[str, bool]:
        """What `inherit_attrs` gives a symbolic macro, and whether each is configurable.

        None stands for `"common"`.
        """
        names = [*schema.COMMON_NAMES]
        if number is not None:
            rule = self._rules[number]
            names += rule.attrs or ("srcs", "hdrs", "deps", "data", "copts", "defines")
            names += schema.TEST_NAMES if rule.kind.endswith("_test") else ()
        roles = {} if number is None else self._rules[number].roles
        return {
            name: name not in schema.FIXED_NAMES and roles.get(name) != schema.OUTPUTS
            for name in names
            if name != "visibility" and not name.startswith("_")
        }


@lru_cache(maxsize=8)
def _parsed(path: str, data: bytes) -> ast.Module:
    return syntax.parse(path, decode(data))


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
