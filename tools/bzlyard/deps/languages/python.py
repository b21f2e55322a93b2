"""Python: a library provides its modules, from the top of its repository and from `imports`."""

import re
import sys
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bzlyard.deps.analysis.sources import Expander, File, beneath, respellings, strings
from bzlyard.deps.languages import proto, python_imports
from bzlyard.deps.languages.interface import Context, Language
from bzlyard.deps.model import OPTIONAL, REQUIRED, Attrs, Import, Offer, Usage, Use
from bzlyard.graph.label import Label, path_of, repo_of
from bzlyard.graph.model import Target

_MODULE = re.compile(r"(.*?)(?:(?:^|/)__init__)?\.(?:pyi?|pyd|(?:[\w-]+\.)?so)")
# The interpreter or the test runner finds these with no import.
_FOUND_BY_NAME = ("conftest", "sitecustomize", "usercustomize", "__main__")
_LAZY = re.compile(r"^(?:def +)?__getattr__\b", re.MULTILINE)
_AT_RUN_TIME = ("deps", "data")


def _key(path: str) -> str:
    found = _MODULE.fullmatch(path)
    return found[1] if found else ""


def _keys(attrs: Attrs, expander: Expander) -> tuple[list[str], list[Label]]:
    """The modules of a target, and the rules that stand among its sources."""
    files, rules = expander.files(attrs.get("srcs"))
    paths = [file.key for file in files]
    for attribute in ("pyi_srcs", "data"):
        if attribute in attrs:
            more = expander.files(attrs[attribute])
            paths += [file.key for file in more.known]
            # An extension module is a rule that is named after its file.
            paths += [path_of(label) for label in strings(attrs[attribute])]
    return list(dict.fromkeys(filter(None, map(_key, paths)))), rules


def _roots(target: Target, attrs: Attrs) -> tuple[str, ...]:
    return tuple(beneath(path_of(target.package), f) for f in strings(attrs.get("imports")))


def _spellings(keys: Sequence[str], roots: Sequence[str]) -> dict[str, str]:
    return {name: key for root in roots for name, key in respellings(keys, root).items()}


def _offer(target: Target, attrs: Attrs, expander: Expander) -> Offer:
    (keys, rules), roots = _keys(attrs, expander), _roots(target, attrs)
    is_library = target.kind == "py_library"
    starts = any(key.rpartition("/")[2] in _FOUND_BY_NAME for key in keys)
    has_sources = bool(strings(attrs.get("srcs")))
    return Offer(
        "python",
        tuple(keys),
        _spellings(keys, roots),
        roots=roots,
        forwards=tuple(rules if has_sources else strings(attrs.get("deps"))),
        keep=starts or not is_library or not has_sources,
        acts=starts and is_library,
        proposable=is_library,
    )


def _generated(target: Target, attrs: Attrs, expander: Expander) -> Offer:
    is_grpc = target.kind == "py_grpc_library"
    libraries = strings(attrs.get("srcs" if is_grpc else "deps"))
    stems, opaque = proto.generated_stems(libraries, expander)
    ending = "_pb2_grpc" if is_grpc else "_pb2"
    return Offer("python", tuple(stem.replace("-", "_") + ending for stem in stems), opaque=opaque)


def _usage(target: Target, attrs: Attrs, context: Context) -> Usage:
    files, rules = context.expander.files(attrs.get("srcs"))
    stubs = context.expander.files(attrs.get("pyi_srcs")).known
    keys, roots = _keys(attrs, context.expander)[0], _roots(target, attrs)
    usage = Usage(own={*keys, *(f"/{key}" for key in keys), *_spellings(keys, roots)})
    if rules or "main_module" in attrs:
        usage.blind = "unread-source"
    packages = {f"/{parent}" for key in keys for parent in _parents(key)}
    offers = [context.offers.get(dep) for dep in strings(attrs.get("deps"))]
    held_by_deps = {key for offer in offers if offer for key in offer.files}
    externals = context.expander.graph.externals
    repos = {*externals.names, *externals.paths}
    for file in (*files, *stubs):
        imports = context.reader.imports(file.path, python_imports.scan)
        if imports is None:
            usage.blind = "unread-source"
            continue
        usage.paths.append(file.path)
        # An `__init__.py` that imports nothing gives a name to the libraries beneath it.
        usage.is_bundle |= len(files) == 1 and file.key.endswith("__init__.py") and not imports
        if _key(file.key) in held_by_deps:  # A binary that repeats the source of its library.
            imports = [replace(found, form=python_imports.GUARDED) for found in imports]
        for found in imports:
            if found.form == python_imports.COMPUTED:
                usage.blind = "computed-import"
            else:
                use = _use(found, file, target, repos, has_pyi_deps="pyi_deps" in attrs)
                usage.uses.append(use)
                packages.update(_parents(use.keys[0]))
    # Importing a module runs the `__init__.py` of every package above it.
    usage.uses += [
        Use((k,), "", "", 0, OPTIONAL, _AT_RUN_TIME, system=True) for k in sorted(packages)
    ]
    return usage


def _use(found: Import, file: File, target: Target, repos: set[str], *, has_pyi_deps: bool) -> Use:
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
    is_typing = found.form == python_imports.TYPING or file.key.endswith(".pyi")
    is_run = found.form == python_imports.MAIN and target.kind != "py_library"
    is_required = has_pyi_deps if is_typing else is_run or found.form == python_imports.PLAIN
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


def _parents(key: str) -> Iterator[str]:
    while key := key.rpartition("/")[0]:
        yield key


def _is_needed_unnamed(dep: Label, paths: Sequence[str], context: Context) -> bool:
    """Whether a source mentions one of its modules: in `python -m`, a mock, or as an attribute."""
    offer = context.offers[dep]
    keys = [key.lstrip("@") for key in (*offer.files, *offer.spellings)]
    names = {spelling for key in keys for spelling in (key.replace("/", "."), f"{key}.py")}
    texts = [re.sub(r"(?m)^\s*#.*", "", context.reader.text(path)) for path in paths]
    if any(_mentions(text, name) for name in names for text in texts if name in text):
        return True
    return any(_is_loaded_lazily(repo_of(dep), key, texts, context) for key in offer.files)


def _is_loaded_lazily(repo: str, key: str, texts: Sequence[str], context: Context) -> bool:
    """Whether a package above a module, which a source uses, names it for its `__getattr__`."""
    for parent in _parents(key):
        if any(parent.rpartition("/")[2] in text for text in texts):
            path = context.expander.graph.checkout_path(
                f"{'@' * bool(repo)}{repo}//:{parent}/__init__.py"
            )
            init = context.reader.text(path) if path else ""
            below = re.escape(key[len(parent) + 1 :].partition("/")[0])
            if _LAZY.search(init) and re.search(rf"""["'](?:[\w.]*\.)?{below}[."']""", init):
                return True
    return False


def _mentions(text: str, name: str) -> bool:
    # A name with no dot may be any word, so it counts only where a string or a command has it.
    before = r"\b" if "." in name else r"""(?:["']|-m |import |from )"""
    return re.search(rf"{before}{re.escape(name)}\b", text) is not None


LANGUAGE = Language(
    name="python",
    verb="imports",
    offers={
        "py_library": _offer,
        "py_binary": _offer,
        "py_proto_library": _generated,
        "py_grpc_library": _generated,
    },
    checked=frozenset(("py_library", "py_binary", "py_test")),
    attributes=("deps", "pyi_deps"),
    inputs=("srcs", "pyi_srcs", "data", "imports", "main_module", "deps", "pyi_deps"),
    endings=(".py", ".pyi"),
    usage=_usage,
    is_needed_unnamed=_is_needed_unnamed,
    opaque_offers_anything=True,
)
