"""The imports of a Python target, and how much each is needed."""

import contextlib
import sys
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bzlyard.deps.languages.interface import LanguageContext
from bzlyard.deps.languages.python import imports
from bzlyard.deps.languages.python.provides import (
    key_of,
    modules_of,
    parents_of,
    roots_of,
    spellings_of,
)
from bzlyard.deps.model import OPTIONAL, REQUIRED, Attrs, Import, Usage, Use
from bzlyard.deps.sources import SourceFile, beneath, strings
from bzlyard.graph.label import resolve
from bzlyard.graph.model import Target

_AT_RUN_TIME = ("deps", "data")


def usage_of(target: Target, attrs: Attrs, context: LanguageContext) -> Usage:
    files, rules = context.expander.files(attrs.get("srcs"))
    stubs = context.expander.files(attrs.get("pyi_srcs")).known
    keys, roots = modules_of(attrs, context.expander)[0], roots_of(target, attrs)
    usage = Usage(own={*keys, *(f"/{key}" for key in keys), *spellings_of(keys, roots)})
    if rules or "main_module" in attrs:
        usage.incomplete_reason = "unread-source"
    packages = {f"/{parent}" for key in keys for parent in parents_of(key)}
    provided = filter(None, map(context.provides.get, strings(attrs.get("deps"))))
    held_by_deps = {key for each in provided for key in each.files}
    externals = context.expander.graph.externals
    repos = {*externals.names, *externals.paths}
    for file in (*files, *stubs):
        scanned = context.reader.imports(file.path, imports.scan)
        if scanned is None:
            usage.incomplete_reason = "unread-source"
            continue
        usage.paths.append(file.path)
        # An `__init__.py` that imports nothing gives a name to the libraries beneath it.
        usage.is_bundle |= len(files) == 1 and file.key.endswith("__init__.py") and not scanned
        is_repeated = key_of(file.key) in held_by_deps  # As by a binary, from its library.
        for found in scanned:
            if found.form == imports.ANNOTATED:
                with contextlib.suppress(ValueError):
                    usage.kept.append(resolve(found.name, target.package, externals.names))
            elif found.form == imports.COMPUTED and not is_repeated:
                usage.incomplete_reason = "computed-import"
            elif found.form not in (imports.FIXTURE, imports.NEEDS_FIXTURE):
                found = replace(found, form=imports.GUARDED) if is_repeated else found
                use = _use(found, file, target, repos, has_pyi_deps="pyi_deps" in attrs)
                usage.uses.append(use)
                packages.update(parents_of(use.keys[0]))
        if target.is_test:
            usage.uses += _conftest_uses(file, scanned, usage, context)
    # Importing a module runs the `__init__.py` of every package above it.
    usage.uses += [
        Use((k,), "", "", 0, OPTIONAL, _AT_RUN_TIME, system=True) for k in sorted(packages)
    ]
    return usage


def _conftest_uses(
    file: SourceFile, scanned: Sequence[Import], usage: Usage, context: LanguageContext
) -> Iterator[Use]:
    """pytest takes each fixture from the nearest conftest.py above the test that defines it."""
    wanted = {found.name: found.line for found in scanned if found.form == imports.NEEDS_FIXTURE}
    top = file.path.removesuffix(file.key)
    for folder in (*parents_of(file.key), "") if wanted else ():
        key = beneath(folder, "conftest")
        usage.paths.append(path := f"{top}{key}.py")
        for found in context.reader.imports(path, imports.scan) or ():
            if found.form == imports.FIXTURE and (line := wanted.pop(found.name, 0)):
                text = f"the fixture {found.name} of {key}.py"
                yield Use((f"/{key}",), text, file.path, line, REQUIRED, _AT_RUN_TIME, file.branch)


def _use(
    found: Import, file: SourceFile, target: Target, repos: set[str], *, has_pyi_deps: bool
) -> Use:
    dotted, _, member = found.name.partition(":")
    name = dotted.lstrip(".")
    level, folder = len(dotted) - len(name), file.key.rpartition("/")[0]
    module = name.replace(".", "/")
    if level:
        module = "/" + beneath(folder, "../" * (level - 1) + (module or "."))
    keys: tuple[str, ...] = (f"{module.rstrip('/')}/{member}", module) if member else (module,)
    is_standard = not level and name.partition(".")[0] in sys.stdlib_module_names
    if not level and not is_standard and target.kind != "py_library":
        keys += tuple(f"/{beneath(folder, key)}" for key in keys)  # A script's own folder.
    if not level and name.partition(".")[0] in repos and "/" in keys[0]:
        # The folder that holds the repositories is on the path too.
        keys += tuple(key[key.index("/") :] for key in keys[: 1 + bool(member)] if "/" in key)
    is_typing = found.form == imports.TYPING or file.key.endswith(".pyi")
    is_run = found.form == imports.MAIN and target.kind != "py_library"
    is_required = has_pyi_deps if is_typing else is_run or found.form == imports.PLAIN
    text = f"{dotted}{'.' if name else ''}{member}" if member else dotted
    return Use(
        keys,
        text,
        file.path,
        found.line,
        REQUIRED if is_required and not is_standard else OPTIONAL,
        ("pyi_deps", *_AT_RUN_TIME) if is_typing else _AT_RUN_TIME,
        file.branch,
        system=is_standard,
        package="" if level or is_standard else keys[0],
    )
