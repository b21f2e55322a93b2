"""From the evaluated repository declarations to pins."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import Workspace
from bzlyard.graph.label import package_of, resolve
from bzlyard.graph.loading import load_externals
from bzlyard.graph.model import Externals, Graph, Repository
from bzlyard.pins.attributes import (
    CHECKSUM_ATTRIBUTES,
    PATCH_ATTRIBUTES,
    PREFIX_ATTRIBUTES,
    first_text,
    strings,
    version_attribute,
)
from bzlyard.pins.kinds import KINDS, kind_of
from bzlyard.pins.kinds.interface import Pinned
from bzlyard.pins.kinds.module import declares_module
from bzlyard.pins.model import Pin, Pins
from bzlyard.pins.sources import Sources

_STRIP_ARGUMENT = re.compile(r"(?:^| )(?:-[A-Za-z]*p ?|--strip[= ])(\d{1,4})\b")


def list_pins(workspace: Workspace, overlay: Mapping[str, bytes | None] | None = None) -> Pins:
    """The pins of every kind. `overlay` is as for `load_graph`."""
    externals = load_externals(workspace, overlay)
    sources = Sources(workspace.root, overlay or {})
    reader = _Reader(workspace, externals, sources)
    found = (pin for kind in KINDS for pin in kind.find(sources))
    return Pins((*reader.modules(), *reader.repositories(), *found), externals)


class _Reader:
    def __init__(self, workspace: Workspace, externals: Externals, sources: Sources) -> None:
        self._externals, self._sources = externals, sources
        self._graph = Graph(workspace.root, (), externals)

    def modules(self) -> Iterator[Pin]:
        places: dict[str, list[int]] = {}
        for index, declared in enumerate(self._externals.declared):
            if declares_module(declared):
                name = declared.attrs.get("module_name") or declared.attrs.get("name")
                places.setdefault(str(name), []).append(index)
        for name, indices in places.items():
            # The override comes last, since it decides.
            indices.sort(key=lambda index: self._externals.declared[index].kind != "bazel_dep")
            members = [self._externals.declared[index] for index in indices]
            if (pin := self._pin(members[-1])) is None:
                continue
            if kind_of(
                pin
            ).version_index:  # An override that names no version leaves that of `bazel_dep`.
                versions = [version_attribute(member.attrs) for member in members]
                last = max((n for n, version in enumerate(versions) if version), default=-1)
                pin = replace(
                    pin,
                    version=versions[last],
                    location=self._sources.defining_call(members[last].stack),
                    overridden="" if members[last] is members[0] else versions[0],
                )
            repository = members[0].name
            yield replace(
                pin, name=name, module=name, repository=repository, declarations=tuple(indices)
            )

    def repositories(self) -> list[Pin]:
        """A macro that both WORKSPACE and an extension call gives one pin."""
        pins: dict[Pin, Pin] = {}
        for index, declared in enumerate(self._externals.declared):
            if not declares_module(declared) and (pin := self._pin(declared)):
                key = replace(pin, systems=(), shadowed=False)
                known = pins.get(key, replace(key, shadowed=True))
                pins[key] = replace(
                    known,
                    systems=tuple(sorted({*known.systems, declared.system})),
                    shadowed=known.shadowed and declared.shadowed,
                    declarations=(*known.declarations, index),
                )
        return list(pins.values())

    def _pin(self, declared: Repository) -> Pin | None:
        kinds = () if declared.kind in ("call", "bind") else KINDS
        for kind in kinds:
            if (pinned := kind.read(declared)) is not None:
                return self._described(declared, kind.name, pinned)
        return None

    def _described(self, declared: Repository, kind: str, pinned: Pinned) -> Pin:
        attrs, name = declared.attrs, declared.name
        if declared.kind == "tag":
            extension = declared.definition.rpartition("%")[2]
            name = first_text(attrs, "name", "package", "path", "artifact") or extension
        pin = Pin(
            name,
            kind,
            pinned.version,
            self._sources.defining_call(declared.stack),
            rule=first_text(attrs, "@tag") or declared.kind.lstrip("_"),
            repository="" if declared.kind == "tag" else declared.name,
            systems=(declared.system,),
            shadowed=declared.shadowed,
            urls=pinned.urls,
            strip_prefix=first_text(attrs, *PREFIX_ATTRIBUTES),
            archive_type=first_text(attrs, "type"),
            checksum=first_text(attrs, *CHECKSUM_ATTRIBUTES),
            is_branch=pinned.is_branch,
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
        tool = first_text(attrs, "patch_tool")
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
