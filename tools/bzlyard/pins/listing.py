"""From the evaluated repository declarations to pins."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.files import decode
from bzlyard.base.workspace import Workspace
from bzlyard.graph.label import package_of, resolve
from bzlyard.graph.loading import load_externals
from bzlyard.graph.model import Externals, Graph, Repository
from bzlyard.pins.addresses import by_trust, read_address, version_in
from bzlyard.pins.model import Pin, Pins
from bzlyard.pins.sources import Sources

VERSION_FILE = ".bazelversion"
PATCH_ATTRIBUTES = ("patches", "patch_file", "patch_files", "patch")
URL_ATTRIBUTES = ("urls", "url", "jar_urls", "artifact_urls", "mirrors")
CHECKSUM_ATTRIBUTES = ("sha256", "integrity", "jar_sha256", "artifact_sha256", "sha", "sum")
_FILE_RULES = ("http_file", "http_jar", "java_import_external", "jvm_import_external")
_STRIP_ARGUMENT = re.compile(r"(?:^| )(?:-[A-Za-z]*p ?|--strip[= ])(\d{1,4})\b")


def list_pins(workspace: Workspace, overlay: Mapping[str, bytes | None] | None = None) -> Pins:
    """The pins in Starlark and in .bazelversion. `overlay` is as for `load_graph`."""
    externals = load_externals(workspace, overlay)
    reader = _Reader(workspace, externals, Sources(workspace.root, overlay or {}))
    return Pins((*reader.modules(), *reader.repositories(), *reader.bazel()), externals)


def strings(value: Any) -> Iterator[str]:
    """Every string in an attribute's value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings(item)


class _Reader:
    def __init__(self, workspace: Workspace, externals: Externals, sources: Sources) -> None:
        self._externals, self._sources = externals, sources
        self._graph = Graph(workspace.root, (), externals)

    def modules(self) -> Iterator[Pin]:
        places: dict[str, list[int]] = {}
        for index, declared in enumerate(self._externals.declared):
            if _is_module(declared):
                name = declared.attrs.get("module_name") or declared.attrs.get("name")
                places.setdefault(str(name), []).append(index)
        for name, indices in places.items():
            # The override comes last, since it decides.
            indices.sort(key=lambda index: self._externals.declared[index].kind != "bazel_dep")
            members = [self._externals.declared[index] for index in indices]
            pin = self._pin(members[-1])
            if pin is None or pin.kind == "tag":
                deciding = next((m for m in reversed(members) if _version(m.attrs)), members[-1])
                is_local = members[-1].kind == "local_path_override"
                pin = Pin(
                    name,
                    "local" if is_local else "module",
                    "" if is_local else _version(deciding.attrs),
                    self._sources.defining_call((members[-1] if is_local else deciding).stack),
                    rule=members[-1].kind,
                    repository=members[0].name,
                    overridden=_version(members[0].attrs) if members[0] is not deciding else "",
                    systems=("module",),
                    urls=tuple(filter(None, strings(members[-1].attrs.get("registry")))),
                )
                pin = self._with_patches(pin, members[-1])
            yield replace(pin, name=name, module=name, declarations=tuple(indices))

    def repositories(self) -> list[Pin]:
        """A macro that both WORKSPACE and an extension call gives one pin."""
        pins: dict[Pin, Pin] = {}
        for index, declared in enumerate(self._externals.declared):
            if not _is_module(declared) and (pin := self._pin(declared)):
                key = replace(pin, systems=(), shadowed=False)
                known = pins.get(key, replace(key, shadowed=True))
                pins[key] = replace(
                    known,
                    systems=tuple(sorted({*known.systems, declared.system})),
                    shadowed=known.shadowed and declared.shadowed,
                    declarations=(*known.declarations, index),
                )
        return list(pins.values())

    def bazel(self) -> Iterator[Pin]:
        lines = decode(self._sources.read(VERSION_FILE) or b"").split("\n")
        for number, line in enumerate(map(str.strip, lines), 1):
            if line and not line.startswith("#"):
                moves = re.search(r"latest|last_|rolling|\.[x*]$", line) is not None
                yield Pin("bazel", "bazel", line, f"{VERSION_FILE}:{number}", is_branch=moves)
                return

    def _pin(self, declared: Repository) -> Pin | None:
        if declared.kind in ("call", "bind"):
            return None
        attrs, name = declared.attrs, declared.name
        prefix = _text(attrs, "strip_prefix", "stripPrefix")
        urls = tuple(u for key in URL_ATTRIBUTES for u in strings(attrs.get(key)) if "://" in u)
        is_branch = False
        if urls:
            address = read_address(by_trust(urls)[0])
            kind = "file" if declared.kind in _FILE_RULES else "archive"
            version = address.version or version_in(prefix.partition("/")[0])
            is_branch = address.is_branch
        elif remote := _text(attrs, "remote"):
            kind, urls, version = "git", (remote,), _text(attrs, "commit", "tag", "branch")
            is_branch = not _text(attrs, "commit", "tag") or version in ("main", "master", "HEAD")
        elif version := _version(attrs) or _text(attrs, "commit"):
            kind = "tag"
        else:
            return None
        if declared.kind == "tag":
            extension = declared.definition.rpartition("%")[2]
            name = _text(attrs, "name", "package", "path", "artifact") or extension
        pin = Pin(
            name,
            kind,
            version,
            self._sources.defining_call(declared.stack),
            rule=_text(attrs, "@tag") or declared.kind.lstrip("_"),
            repository="" if declared.kind == "tag" else declared.name,
            systems=(declared.system,),
            shadowed=declared.shadowed,
            urls=urls,
            strip_prefix=prefix,
            archive_type=_text(attrs, "type"),
            checksum=_text(attrs, *CHECKSUM_ATTRIBUTES),
            is_branch=is_branch,
        )
        return self._with_patches(pin, declared)

    def _with_patches(self, pin: Pin, declared: Repository) -> Pin:
        attrs = declared.attrs
        written = [text for key in PATCH_ATTRIBUTES for text in strings(attrs.get(key)) if text]
        remote = attrs.get("remote_patches")
        if not (written or remote or attrs.get("patch_cmds")):
            return pin
        file, _, rule = declared.definition.partition("%")
        path = self._graph.checkout_path(file) if file else None
        own = self._sources.patching(path or "", rule)
        arguments = list(strings(attrs.get("patch_args")))
        tool = _text(attrs, "patch_tool")
        levels = [
            *_STRIP_ARGUMENT.findall(" ".join(arguments))[-1:],
            attrs.get("patch_strip"),
            own.strip,
            # TensorFlow's rule, which many projects load from a repository that is not here.
            1 if "patch_file" in attrs or tool.split()[:1] == ["git"] else 0,
        ]
        strip = next(int(str(level)) for level in levels if str(level).isdecimal())
        if tool and "patch_args" not in attrs:  # Bazel's default.
            arguments = [f"-p{strip}"]
        is_native = not tool and all(argument.startswith("-p") for argument in arguments)
        package = package_of(file) if path else "//"
        remote_strip = attrs.get("remote_patch_strip")
        return replace(
            pin,
            patches=tuple(patch_path(self._graph, text, package) for text in written),
            patch_strip=strip,
            patch_command=() if is_native else (tool or "patch", *arguments),
            patch_cmds=tuple(strings(attrs.get("patch_cmds"))),
            cmds_first=own.cmds_first or (own.strip is None and "patch_file" in attrs),
            remote_patches=tuple(remote.items()) if isinstance(remote, dict) else (),
            remote_patch_strip=remote_strip if isinstance(remote_strip, int) else 0,
        )


def patch_path(graph: Graph, text: str, package: str) -> str:
    """The path of the file that a label names; the label itself if it is not in the checkout."""
    try:
        label = resolve(text, package, graph.externals.names)
    except ValueError:
        return f"@invalid//{text}"
    return graph.checkout_path(label) or label


def _is_module(declared: Repository) -> bool:
    return declared.kind == "bazel_dep" or (
        declared.kind.endswith("_override") and "module_name" in declared.attrs
    )


def _version(attrs: Mapping[str, Any]) -> str:
    python = _text(attrs, "python_version") if attrs.get("@tag") == "toolchain" else ""
    return _text(attrs, "version") or ", ".join(strings(attrs.get("versions"))) or python


def _text(attrs: Mapping[str, Any], *keys: str) -> str:
    return next((value for key in keys if isinstance(value := attrs.get(key), str) and value), "")


def pins_named(pins: Sequence[Pin], name: str) -> list[Pin]:
    """The pins that answer to a name: their own, their repository's or their module's."""
    name = name.removeprefix("@")
    exact = [pin for pin in pins if name in pin.names]
    return exact or [pin for pin in pins if _plain(name) in map(_plain, pin.names)]


def choose_pins(pins: Sequence[Pin], names: Sequence[str], *, related: bool = False) -> list[Pin]:
    """The pins with these names, or all. `related` adds their twins in the other system."""
    chosen: set[Pin] = set()
    for name in names:
        if not (found := pins_named(pins, name)):
            raise unknown_name(name, [known for pin in pins for known in pin.names])
        chosen.update(found)
    aliases = {alias for pin in chosen if related for alias in pin.names}
    return [pin for pin in pins if not names or pin in chosen or pin.names & aliases]


def unknown_name(name: str, known: Sequence[str]) -> UserError:
    close = difflib.get_close_matches(name, known, 1) or [k for k in known if name and name in k]
    advice = f"did you mean {close[0]}?" if close else "`bzlyard pins list` shows them"
    return UserError(f"no pin is named {name!r}; {advice}")


def _plain(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
