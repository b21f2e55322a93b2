"""The ways in which a Python module is used with no import statement."""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from bzlyard.base.workspace import BUILD_NAMES
from bzlyard.deps.languages.interface import Footprint, LanguageContext, References, Remaining
from bzlyard.deps.languages.python.imports import parse
from bzlyard.deps.languages.python.provides import NAME, parents_of
from bzlyard.deps.sources import words_of
from bzlyard.graph.label import Label, package_id, repo_of, resolve
from bzlyard.graph.model import Target

_LAZY = re.compile(r"^(?:def +)?__getattr__\b", re.MULTILINE)
_COMMENT_LINE = re.compile(r"(?m)^\s*#.*")
_RESOLVE_DIRECTIVE = re.compile(
    r"#\s*gazelle:resolve(?:_regexp)?\s+py\b.*\s(\S+)\s*$", re.MULTILINE
)
# Each gives the text that may name the package which it searches.
_DISCOVERY = re.compile(
    rb"\b(?:iter_modules|walk_packages|spec_from_file_location|run_path)\(([^\n]*)"
    rb"""|\b(?:import_module|__import__)\((?!\s*["'][\w.]+["']\s*[,)])([^\n]*)"""
)
_SEARCHED = re.compile(rb"""(\w+)\.__path__|(\w+)[./](?:["'{]|%s)""")
_DYNAMIC_NAMES = frozenset(
    """
    __import__ exec eval importlib pkgutil pkg_resources runpy imp zipimport pydoc doctest site
    pickle cloudpickle dill joblib shelve marshal glob iglob rglob listdir scandir walk iterdir
    discover copytree make_archive
    """.split()
)
_WHOLE_PATH = re.compile(r"[^%{}*?]*(?<![^/ ])[A-Za-z][\w-]*\.py")
_STEM = re.compile(r"(?<!\w)(\w*+)(?:\{|%[sd(0])")
_MAX_DATA_BYTES = 2**20


def is_needed_unnamed(dep: Label, paths: Sequence[str], context: LanguageContext) -> bool:
    """Whether a source mentions one of its modules, or a Gazelle directive names it."""
    texts = [_without_comments(context.reader.text(path)) for path in paths]
    if _is_mentioned(dep, texts, context) or dep in _resolved_by_directive(paths, context):
        return True
    keys = context.provides[dep].files
    return any(_is_loaded_lazily(repo_of(dep), key, texts, context) for key in keys)


def is_needed_by(lost: Label, remaining: Remaining, context: LanguageContext) -> bool:
    """Whether a remaining library looks for plug-ins in the package of one of its modules."""
    folders = {name for key in context.provides[lost].files for name in key.split("/")[:-1]}
    for label in remaining.everything() if folders else ():
        if (NAME, label) not in context.memo:
            context.memo[NAME, label] = set(_searched_by(label, context))
        if not folders.isdisjoint(context.memo[NAME, label]):
            return True
    return False


def footprint(label: Label, context: LanguageContext) -> Footprint:
    """The last names of a library's modules."""
    provided = context.provides[label]
    names = {key.lstrip("@").rpartition("/")[2] for key in provided.files}
    if any(key[0] == "@" for key in provided.files):
        # One installed package may import another, where it is there.
        return Footprint([(name,) for name in names], serves_absent=True)
    if any(name.startswith("test") or name.endswith("_test") for name in names):
        return Footprint(doubt="has a module that a test runner may collect")
    # A folder with no `__init__.py` is a package, and is there at all, only for the files in it.
    names.update(
        _as_folder(folder)
        for folder in {parent for key in provided.files for parent in parents_of(key)}
        if context.reader.data(_init_path(repo_of(label), folder, context)) is None
    )
    return Footprint([(name,) for name in names])


def references(target: Target, context: LanguageContext) -> References:
    """The names that a target imports, and the words of its strings, arguments and data."""
    attrs = target.attrs
    if target.kind not in ("py_library", "py_binary", "py_test"):
        return References()
    files, rules = context.expander.files_of(attrs, ("srcs",))
    modules = [
        parse(data) if (data := context.reader.data(f.path)) is not None else None for f in files
    ]
    if rules or None in modules:
        return References(doubt="has a source that is generated or cannot be read")
    texts = [str(attrs.get(name, "")) for name in ("args", "env", "main_module")]
    paths: list[str] = []
    stems: set[str] = set()
    for node in (node for module in modules if module for node in ast.walk(module)):
        name = getattr(node, "id", None) or getattr(node, "attr", "")
        if isinstance(node, ast.alias):
            paths.append(name := node.name)
        elif isinstance(node, ast.ImportFrom):
            texts.append(name := node.module or "")
        elif text := _string(node):
            if text == "-m" or (text.endswith(".py") and not _WHOLE_PATH.fullmatch(text)):
                return References(doubt="may run a module by a computed name")
            paths.append(text)
        stems.update(_STEM.findall(_template(node)))
        if (word := name.partition(".")[0]) in _DYNAMIC_NAMES:
            return References(doubt=f"uses `{word}`, and so may load any module")
    files_as_data, rules = context.expander.files_of(attrs, ("data",))
    contents = [context.reader.data(file.path) for file in files_as_data]
    is_known = all(k in context.provides and context.provides[k].language for k in rules)
    if not is_known or any(data is None or len(data) > _MAX_DATA_BYTES for data in contents):
        return References(doubt="has data that is generated or cannot be read")
    texts += [data.decode(errors="replace") for data in contents if data]
    own_folders = {_as_folder(parent) for file in files for parent in parents_of(file.key)}
    words = words_of(" ".join([*texts, *paths])) | set(map(_as_folder, paths)) - own_folders
    return References(words, pastes=bool(stems), stems=tuple(stems - {""}))


def _string(node: ast.AST) -> str:
    value = node.value if isinstance(node, ast.Constant) else None
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return text if isinstance(text, str) else ""


def _template(node: ast.AST) -> str:
    """A string as `str.format` would take it, with `{}` for each part that is computed."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_string(part) or "{}" for part in node.values)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        left = node.left.right if isinstance(node.left, ast.BinOp) else node.left
        return f"{_string(left)}{{}}" if _string(left) or _string(node.right) else ""
    return _string(node)


def _as_folder(path: str) -> str:
    """The last name of a path or of a dotted name, as a word that only a folder answers to."""
    return path.replace(".", "/").rstrip("/").rpartition("/")[2] + "/"


def _init_path(repo: str, folder: str, context: LanguageContext) -> str:
    label = f"{package_id(repo, '')}:{folder}/__init__.py"
    return context.expander.graph.checkout_path(label) or ""


def _searched_by(label: Label, context: LanguageContext) -> Iterator[str]:
    """The last name of each package that a target searches for modules."""
    target = context.expander.target(label)
    if target is None or not target.kind.startswith("py_"):
        return
    for file in context.expander.files(target.attrs.get("srcs")).known:
        own = file.key.rpartition("/")[0].rpartition("/")[2]
        yield from (
            name or own for name in _searched_packages(context.reader.data(file.path) or b"")
        )


def _searched_packages(data: bytes) -> list[str]:
    """The same for one file, with the empty string for its own package."""
    if not any(
        word in data
        for word in (b"_module", b"_packages", b"__import__", b"spec_from", b"run_path")
    ):
        return []
    found = (_SEARCHED.search(call[1] or call[2] or b"") for call in _DISCOVERY.finditer(data))
    names = [(each[1] or each[2]).decode() if each else "" for each in found]
    # A package's `__getattr__` loads the modules that it names, and searches for none.
    return list(filter(None, names)) if b"def __getattr__" in data else names


@lru_cache(maxsize=64)
def _without_comments(text: str) -> str:
    return _COMMENT_LINE.sub("", text)


def _is_mentioned(dep: Label, texts: Sequence[str], context: LanguageContext) -> bool:
    """Whether a text has a module of a target: in `python -m`, a mock, or as an attribute."""
    provided = context.provides[dep]
    keys = [key.lstrip("@") for key in (*provided.files, *provided.spellings)]
    for name in {spelling for key in keys for spelling in (key.replace("/", "."), f"{key}.py")}:
        # A name with no dot may be any word, so it counts only where a string or a command has it.
        before = r"\b" if "." in name else r"""(?:["']|-m |import |from )"""
        if any(re.search(rf"{before}{re.escape(name)}\b", text) for text in texts if name in text):
            return True
    return False


def _resolved_by_directive(paths: Sequence[str], context: LanguageContext) -> Iterator[Label]:
    """The labels of the `# gazelle:resolve py` lines in the BUILD files above some sources."""
    names = context.expander.graph.externals.names
    for folder in {"", *(parent for path in paths for parent in parents_of(path))}:
        for name in BUILD_NAMES:
            text = context.reader.text(f"{folder}/{name}".lstrip("/"))
            for label in _RESOLVE_DIRECTIVE.findall(text) if "gazelle:resolve" in text else ():
                with contextlib.suppress(ValueError):
                    yield resolve(label, package_id("", folder), names)


def _is_loaded_lazily(repo: str, key: str, texts: Sequence[str], context: LanguageContext) -> bool:
    """Whether a package above a module, which a source uses, names it for its `__getattr__`."""
    for parent in parents_of(key):
        if any(parent.rpartition("/")[2] in text for text in texts):
            init = context.reader.text(_init_path(repo, parent, context))
            below = re.escape(key[len(parent) + 1 :].partition("/")[0])
            if _LAZY.search(init) and re.search(rf"""["'](?:[\w.]*\.)?{below}[."']""", init):
                return True
    return False
