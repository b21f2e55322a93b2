"""Protocol Buffers: a `proto_library` provides its files, and uses what they import."""

import re

from bzlyard.base.files import decode
from bzlyard.deps.analysis.sources import Expander, respellings, strings, stripped_folder
from bzlyard.deps.languages.interface import Context, Language
from bzlyard.deps.model import Attrs, Import, Offer, Usage, Use
from bzlyard.graph.label import Label, path_of
from bzlyard.graph.model import Target

_GAP = r"(?:\s|//[^\n]*+|/\*.*?\*/)*+"
_TOKEN = re.compile(
    rf"""\bimport\b{_GAP}(?:(?:public|weak|option)\b{_GAP})?["']([^"'\n]+)["']"""
    r"""|//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'""",
    re.DOTALL,
)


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
        offer = _offer(target, attrs, expander)
        opaque |= offer.opaque or bool(target.uncertain)
        stems += [key.rpartition(".")[0] for key in offer.spellings or offer.files]
        behind = strings(attrs.get("actual") or (None if offer.files else attrs.get("deps")))
        stack += [label for label in behind if label not in seen]
        seen.update(behind)
    return stems, opaque


def _offer(target: Target, attrs: Attrs, expander: Expander) -> Offer:
    files, rules = expander.files(attrs.get("srcs"))
    keys = tuple(file.key for file in files)
    strip, prefix = attrs.get("strip_import_prefix"), attrs.get("import_prefix")
    spellings = {}
    if isinstance(strip, str) or isinstance(prefix, str):
        folder = stripped_folder(path_of(target.package), strip) if isinstance(strip, str) else ""
        spellings = respellings(keys, folder, prefix if isinstance(prefix, str) else "")
    forwards = strings(attrs.get("exports")) + ([] if keys else strings(attrs.get("deps")))
    return Offer("proto", keys, spellings, forwards=tuple(forwards), opaque=bool(rules))


def _usage(target: Target, attrs: Attrs, context: Context) -> Usage:
    files, rules = context.expander.files(attrs.get("srcs"))
    offer = _offer(target, attrs, context.expander)
    usage = Usage(own={*offer.files, *offer.spellings}, blind="unread-source" if rules else "")
    for file in files:
        imports = context.reader.imports(file.path, scan)
        if imports is None:
            usage.blind = "unread-source"
            continue
        usage.paths.append(file.path)
        usage.uses += [
            Use((i.name,), f'"{i.name}"', file.path, i.line, branch=file.branch) for i in imports
        ]
    return usage


LANGUAGE = Language(
    name="proto",
    verb="imports",
    offers={"proto_library": _offer},
    checked=frozenset(("proto_library",)),
    attributes=("deps", "option_deps"),
    inputs=("srcs", "strip_import_prefix", "import_prefix"),
    endings=(".proto",),
    usage=_usage,
    is_needed_unnamed=lambda dep, paths, context: False,
)
