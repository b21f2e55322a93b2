"""Python: a library provides its modules, from the top of its repository and from `imports`.

`provides` reads the rules, and `pip` the locks. `usage` resolves what `imports` finds in a source.
`dynamic` says how a module may be used with no import statement.
"""

from bzlyard.deps.languages.interface import Language
from bzlyard.deps.languages.python import dynamic, pip, provides, usage

LANGUAGE = Language(
    name=provides.NAME,
    verb="imports",
    checked=frozenset(("py_library", "py_binary", "py_test")),
    attributes=("deps", "pyi_deps"),
    endings=(".py", ".pyi"),
    provides={
        "py_library": provides.library,
        "py_binary": provides.library,
        "py_proto_library": provides.generated,
        "py_grpc_library": provides.generated,
    },
    usage=usage.usage_of,
    usage_inputs=("srcs", "pyi_srcs", "data", "imports", "main_module", "deps", "pyi_deps"),
    programs=frozenset(("py_binary", "py_test")),
    dep_function=pip.REQUIREMENT,
    provides_of_absent=pip.installed_packages,
    key_name=lambda file_name: file_name.removesuffix(".py"),
    allows_indirect=lambda call: call.is_false("strict_deps"),
    opaque_provides_anything=True,
    is_needed_unnamed=dynamic.is_needed_unnamed,
    is_needed_by=dynamic.is_needed_by,
    footprint=dynamic.footprint,
    references=dynamic.references,
)
