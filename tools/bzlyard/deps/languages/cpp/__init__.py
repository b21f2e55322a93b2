"""C, C++ and CUDA, by the rules of Bazel's `layering_check`.

`provides` reads the rules and `usage` the includes, which `preprocessor` finds. `linking` says what
a library does for a program besides giving it headers.
"""

from bzlyard.deps.languages.cpp import files, linking, options, preprocessor, provides, usage
from bzlyard.deps.languages.interface import Language

LANGUAGE = Language(
    name=files.NAME,
    verb="includes",
    checked=frozenset(("cc_library", "cc_binary", "cc_test")),
    attributes=usage.ALL_DEPS,
    endings=files.COMPILED + files.HEADERS + files.FRAGMENTS,
    provides={
        "cc_library": provides.library,
        "objc_library": provides.library,
        "cc_import": provides.prebuilt,
        "cc_proto_library": provides.generated,
    },
    usage=usage.usage_of,
    usage_inputs=(
        *("srcs", "hdrs", "textual_hdrs", "includes", "strip_include_prefix", "include_prefix"),
        *options.ATTRIBUTES,
        *("defines", "local_defines", "linkshared", "target_compatible_with"),
    ),
    scanner=preprocessor.scan,
    programs=frozenset(("cc_binary", "cc_test")),
    link_attributes=usage.ALL_DEPS,
    private_attributes=("implementation_deps",),
    rc_flags=(*options.RC_FLAGS, "linkopt"),
    provides_of_unknown_rule=provides.unknown_rule,
    is_toolchain_key=files.is_system_header,
    allows_indirect=usage.has_no_layering_check,
    is_needed_unnamed=linking.is_needed_unnamed,
    is_needed_by=linking.is_needed_by,
    footprint=linking.footprint,
    references=linking.references,
    link_shows_names=True,
)
