"""The headers that each C++ rule gives its users."""

from collections.abc import Sequence

from msgspec.structs import replace

from bzlyard.deps.languages import proto
from bzlyard.deps.languages.cpp.files import COMPILED, FRAGMENTS, HEADERS, NAME, is_prebuilt
from bzlyard.deps.model import Attrs, Provides
from bzlyard.deps.sources import (
    Expander,
    beneath,
    respellings,
    side_effects_of,
    strings,
    stripped_folder,
)
from bzlyard.graph import selects
from bzlyard.graph.label import Label, path_of
from bzlyard.graph.model import Target

_SIDE_EFFECTS = ("data", "linkopts", "additional_linker_inputs", "linkstamp")


def library(target: Target, attrs: Attrs, expander: Expander) -> Provides:
    files, rules = expander.files_of(attrs, ("hdrs", "textual_hdrs"))
    generated_headers = [_grpc_headers(rule, expander) for rule in rules]
    keys = [file.key for file in files] + [key for some in generated_headers for key in some]
    sources = [file.key for file in expander.files_of(attrs, ("srcs",)).known]
    roots = roots_of(target, attrs)
    has_defines = bool(strings(attrs.get("defines")))
    is_linked = any(selects.flatten(attrs.get("alwayslink", [])))
    # With no code of its own, a library's link options are what it is for.
    wraps_options = not sources and bool(selects.always(attrs.get("linkopts")))
    has_code = any(key.endswith(COMPILED) for key in sources)
    # Such as the stub of a shared library: it is linked, and the fragments serve its own code.
    is_linked |= has_code and bool(keys) and all(key.endswith(".inc") for key in keys)
    return Provides(
        NAME,
        tuple(dict.fromkeys(keys)),
        spellings_of(target, attrs, keys, roots),
        tuple(key for key in sources if not key.endswith(COMPILED)),
        roots,
        defines=tuple(strings(selects.always(attrs["defines"]))) if has_defines else (),
        side_effects=side_effects_of(attrs, _SIDE_EFFECTS),
        keep=is_linked or wraps_options or has_defines or any(map(is_prebuilt, sources)),
        acts_when_linked=is_linked or has_defines or (bool(sources) and not keys),
        opaque=not all(generated_headers),
        has_code=has_code,
    )


def prebuilt(target: Target, attrs: Attrs, expander: Expander) -> Provides:
    return replace(library(target, attrs, expander), keep=True)


def generated(target: Target, attrs: Attrs, expander: Expander) -> Provides:
    schemas = strings(attrs.get("deps"))
    stems, opaque = proto.generated_stems(schemas, expander)
    keys = tuple(stem + ending for stem in stems for ending in (".pb.h", ".proto.h"))
    return Provides(NAME, keys, schemas=tuple(schemas), opaque=opaque)


def unknown_rule(target: Target) -> Provides | None:
    """The headers that a rule reads or writes are the best guess at what it provides."""
    edges = map(path_of, (*target.outs, *target.deps))
    headers = tuple(path for path in edges if path.endswith(HEADERS + FRAGMENTS))
    is_library = "cc" in target.kind and any(out.endswith(HEADERS) for out in target.outs)
    return Provides(NAME, headers, opaque=True, proposable=is_library) if headers else None


def roots_of(target: Target, attrs: Attrs) -> tuple[str, ...]:
    return tuple(beneath(path_of(target.package), f) for f in strings(attrs.get("includes")))


def spellings_of(
    target: Target, attrs: Attrs, keys: Sequence[str], roots: Sequence[str]
) -> dict[str, str]:
    """The other names of headers, through `includes` and the two prefix attributes."""
    spellings: dict[str, str] = {}
    for root in roots:
        spellings |= respellings(keys, root)
    strips, prefixes = (strings(attrs.get(a)) for a in ("strip_include_prefix", "include_prefix"))
    if any(strips) or any(prefixes):
        for strip in strips or [""]:
            for prefix in prefixes or [""]:
                folder = stripped_folder(path_of(target.package), strip)
                spellings |= respellings(keys, folder, prefix)
    return spellings


def _grpc_headers(label: Label, expander: Expander) -> list[str]:
    rule = expander.target(label)
    if rule is None or rule.kind != "_generate_cc":
        return []
    stems, _ = proto.generated_stems(strings(rule.attrs.get("srcs")), expander)
    return [stem + ending for stem in stems for ending in (".grpc.pb.h", "_mock.grpc.pb.h")]
