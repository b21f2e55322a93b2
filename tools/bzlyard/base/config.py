"""YAML files that users type, checked against declared types, with errors by file and line."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from bzlyard.base.errors import UserError
from bzlyard.base.files import read_text

if TYPE_CHECKING:
    import yaml

T = TypeVar("T")

FORMAT_VERSION = 1
_SECTIONS = ("version", "graph", "pools", "affected", "ci", "deps", "bump", "rbe")
_MAX_CHARACTERS = 2**20
_MAX_NODES = 200_000
_MAX_DEPTH = 50


class Document:
    """A parsed YAML mapping. `name` is its path as errors show it."""

    def __init__(self, name: str = "", text: str = "") -> None:
        self.name = name
        self._root, self.data = _parse(name, text) if text.strip() else (None, {})

    def location(self, *path: str | int) -> str:
        """`file:line` of the entry at a path of keys and indices, or of the nearest above it."""
        node, line = self._root, 0
        for step in path:
            children = node.value if node is not None and isinstance(node.value, list) else []
            is_list = children and not isinstance(children[0], tuple)
            for index in range(step if is_list and isinstance(step, int) else 0, len(children)):
                child = children[index]
                key, value = child if isinstance(child, tuple) else (child, child)
                if step == (key.value if isinstance(child, tuple) else index):
                    node, line = value, key.start_mark.line
                    break
            else:
                break
        return f"{self.name}:{line + 1}"

    def convert(self, kind: type[T], *path: str | int) -> T:
        """The entry at `path` as `kind`. An absent or empty entry is read as an empty mapping."""
        value: Any = self.data
        for step in path:
            value = value[int(step)] if isinstance(value, list) else (value or {}).get(step)
        try:
            return msgspec.convert({} if value is None else value, kind, strict=False)
        except msgspec.ValidationError as error:
            message, _, where = str(error).partition(" - at `")
            steps = [key or int(i) for key, i in re.findall(r"\.([\w-]+)|\[(\d+)\]", where)]
            if "[...]" in where:  # msgspec does not name the key of a mapping.
                steps = steps[: len(re.findall(r"[.\[]", where.partition("[...]")[0]))]
            else:
                steps += re.findall(r"unknown field `(.*)`", message)
            message = _with_advice(message, kind, [s for s in steps if isinstance(s, str)])
            inside = ".".join(map(str, (*path, *steps)))
            message = message[0].lower() + message[1:] + (f" (at {inside})" if inside else "")
            raise UserError(message, self.location(*path, *steps)) from None

    def require_version(self) -> None:
        """Refuses a file that does not say `version: 1`."""
        version = self.data.get("version")
        if version is None:
            raise UserError(f"start the file with `version: {FORMAT_VERSION}`", f"{self.name}:1")
        if str(version) != str(FORMAT_VERSION):
            raise UserError(
                f"this bzlyard reads version {FORMAT_VERSION}, not {version!r}; upgrade bzlyard",
                self.location("version"),
            )


def _with_advice(message: str, kind: type, keys: list[str]) -> str:
    """Adds the key that was probably meant, or the values that the last of `keys` allows."""
    import difflib

    if not keys or not ("unknown field" in message or message.startswith("Invalid enum")):
        return message
    structs = [s.get("properties", {}) for s in msgspec.json.schema(kind).get("$defs", {}).values()]
    if "unknown field" in message:
        close = difflib.get_close_matches(keys[-1], set[str]().union(*structs) - {keys[-1]}, 1)
        return f"{message}; did you mean `{close[0]}`?" if close else message
    schemas = [fields[keys[-1]] for fields in structs if keys[-1] in fields]
    for schema in schemas:
        if "enum" in schema:
            return f"{message.replace('enum ', '', 1)}; write one of {', '.join(schema['enum'])}"
        schemas += [*schema.get("anyOf", ()), *filter(None, [schema.get("items")])]
    return message


def read_document(path: Path, root: Path) -> Document:
    """Reads a YAML file; errors name it relative to `root`."""
    name = str(path.relative_to(root) if path.is_relative_to(root) else path)
    return Document(name, read_text(path, name))


def read_config(root: Path, chosen: Path | None = None) -> Document:
    """Reads `bzlyard.yaml`. Each feature converts its own section."""
    path = chosen or root / "bzlyard.yaml"
    if chosen is None and not path.exists():
        return Document("bzlyard.yaml")
    config = read_document(path, root)
    config.require_version()
    for key in config.data:
        if key not in _SECTIONS:
            raise UserError(
                f"unknown section {key!r}; the sections are {', '.join(_SECTIONS)}",
                config.location(key),
            )
    return config


def _parse(name: str, text: str) -> tuple["yaml.Node | None", dict[str, Any]]:
    import yaml  # Slow to import, and many runs read no YAML.

    if len(text) > _MAX_CHARACTERS:
        raise UserError("the file is larger than the limit of 1 MiB", name)
    # Text copied from a web page has no-break spaces, which YAML would take as part of a word.
    text = re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda run: " " * len(run[0]), text)
    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        _check_nodes(name, root)
        data = loader.construct_document(root)  # type: ignore[no-untyped-call,unused-ignore]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "; quote a value that starts with *" * (
            "alias" in f"{error.context} {error.problem}"
        )
        raise UserError(f"not valid YAML: {error.problem}{hint}", f"{name}:{line}") from None
    except RecursionError:
        raise UserError(f"nested deeper than {_MAX_DEPTH} levels", name) from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"not valid YAML: {str(error).splitlines()[0]}", name) from None
    if not isinstance(data, dict):
        raise UserError("expected a mapping of keys to values", f"{name}:1")
    return root, data


def _check_nodes(name: str, root: "yaml.Node") -> None:
    """Refuses repeated keys, and aliases that expand without bound."""
    stack, count = [(root, 0)], 0
    while stack:
        node, depth = stack.pop()
        count += 1
        if count > _MAX_NODES or depth > _MAX_DEPTH:
            raise UserError(
                f"expands past {_MAX_NODES} values or {_MAX_DEPTH} levels",
                f"{name}:{node.start_mark.line + 1}",
            )
        seen = set()
        for child in node.value if isinstance(node.value, list) else ():
            if not isinstance(child, tuple):
                stack.append((child, depth + 1))
                continue
            key, value = child
            if isinstance(key.value, str):
                if key.value in seen:
                    line = key.start_mark.line + 1
                    raise UserError(f"the key {key.value!r} appears twice", f"{name}:{line}")
                seen.add(key.value)
            stack += [(key, depth + 1), (value, depth + 1)]
