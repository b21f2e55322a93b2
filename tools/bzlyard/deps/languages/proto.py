"""Protocol Buffers: a `proto_library` provides its files, and uses what they import."""

import re
from collections.abc import Collection

from bzlyard.base.files import decode
from bzlyard.deps.languages.interface import Footprint, Language, LanguageContext, References
from bzlyard.deps.model import Attrs, Import, Provides, Usage, Use
from bzlyard.deps.settings import DepsSettings
from bzlyard.deps.sources import Expander, respellings, strings, stripped_folder, words_of
from bzlyard.graph.label import Label, path_of
from bzlyard.graph.model import Graph, Target

_GAP = r"(?:\s|//[^\n]*+|/\*.*?\*/)*+"
_TOKEN = re.compile(
    rf"""\bimport\b{_GAP}(?:(?:public|weak|option)\b{_GAP})?["']([^"'\n]+)["']"""
    r"""|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'""",
    re.DOTALL,
)
_TYPE_NAME = re.compile(r"\b(?:message|enum|service)\s+(\w+)")
# The files under google/protobuf/ that every release of protobuf has a `NAME_proto` target for.
_WELL_KNOWN = (
    "any api compiler/plugin descriptor duration empty field_mask source_context struct timestamp"
    " type wrappers"
).split()


def scan(data: bytes) -> list[Import]:
    text = decode(data)
    found = (token for token in _TOKEN.finditer(text) if token[1])
    return [Import(token[1], text.count("\n", 0, token.start()) + 1) for token in found]


def generated_stems(libraries: list[Label], expander: Expander) -> tuple[list[str], bool]:
    """The import paths, less `.proto`, that code is generated for; and whether there may be more.

    A library with no sources stands for its dependencies.
    """
    stems, opaque, seen = [], False, set(libraries)
    stack = list(libraries)
    while stack:
        target = expander.target(stack.pop())
        if target is None or target.kind not in ("proto_library", "alias"):
            opaque = True
            continue
        attrs = target.attrs
        provided = _provides(target, attrs, expander)
        opaque |= provided.opaque or bool(target.uncertain)
        stems += [key.rpartition(".")[0] for key in provided.spellings or provided.files]
        behind = strings(attrs.get("actual") or (None if provided.files else attrs.get("deps")))
        stack += [label for label in behind if label not in seen]
        seen.update(behind)
    return stems, opaque


def _provides(target: Target, attrs: Attrs, expander: Expander) -> Provides:
    files, rules = expander.files(attrs.get("srcs"))
    keys = tuple(file.key for file in files)
    strip, prefix = attrs.get("strip_import_prefix"), attrs.get("import_prefix")
    spellings = {}
    if isinstance(strip, str) or isinstance(prefix, str):
        folder = stripped_folder(path_of(target.package), strip) if isinstance(strip, str) else ""
        spellings = respellings(keys, folder, prefix if isinstance(prefix, str) else "")
    forwards = strings(attrs.get("exports")) + ([] if keys else strings(attrs.get("deps")))
    return Provides("proto", keys, spellings, forwards=tuple(forwards), opaque=bool(rules))


def _usage(target: Target, attrs: Attrs, context: LanguageContext) -> Usage:
    files, rules = context.expander.files(attrs.get("srcs"))
    provided = _provides(target, attrs, context.expander)
    usage = Usage(
        own={*provided.files, *provided.spellings},
        incomplete_reason="unread-source" if rules else "",
    )
    usage.kept = strings(attrs.get("exports"))
    for file in files:
        imports = context.reader.imports(file.path, scan)
        if imports is None:
            usage.incomplete_reason = "unread-source"
            continue
        usage.paths.append(file.path)
        usage.uses += [
            Use((i.name,), f'"{i.name}"', file.path, i.line, branch=file.branch) for i in imports
        ]
    return usage


def _well_known_types(
    graph: Graph, used: Collection[Label], settings: DepsSettings
) -> dict[Label, Provides]:
    """The targets of protobuf's own .proto files, if the workspace has it and it is not fetched."""
    externals = graph.externals
    names = (externals.names.get(name, name) for name in ("protobuf", "com_google_protobuf"))
    declared = {repository.name for repository in externals.declared}
    repo = next((name for name in names if name in declared), "")
    if not repo or repo in externals.paths:
        return {}
    return {
        f"@{repo}//:{stem.replace('/', '_')}_proto": Provides(
            "proto", (f"google/protobuf/{stem}.proto",), is_assumed=True
        )
        for stem in _WELL_KNOWN
    }


def _footprint(label: Label, context: LanguageContext) -> Footprint:
    """A program may include the code of a schema, or look one of its types up by name."""
    stems = [key.rpartition("/")[2].removesuffix(".proto") for key in context.provides[label].files]
    names = [stem + ending for stem in stems for ending in (".proto", ".pb.h", ".proto.h", "_pb2")]
    target = context.expander.target(label)
    for file in context.expander.files_of(target.attrs if target else {}, ("srcs",)).known:
        if context.reader.data(file.path) is None:
            return Footprint(doubt="has a source that is generated or cannot be read")
        names += _TYPE_NAME.findall(context.reader.text(file.path))
    return Footprint([(name,) for name in names])


def _references(target: Target, context: LanguageContext) -> References:
    files = context.expander.files_of(target.attrs, ("srcs",)).known
    imports = [context.reader.imports(file.path, scan) for file in files]
    if None in imports:
        return References(doubt="has a source that is generated or cannot be read")
    return References(words_of(" ".join(each.name for some in imports for each in some or ())))


LANGUAGE = Language(
    name="proto",
    verb="imports",
    provides={"proto_library": _provides},
    checked=frozenset(("proto_library",)),
    attributes=("deps", "option_deps"),
    usage_inputs=("exports", "srcs", "strip_import_prefix", "import_prefix"),
    endings=(".proto",),
    usage=_usage,
    link_attributes=("deps", "exports"),
    provides_of_absent=_well_known_types,
    footprint=_footprint,
    references=_references,
)
