"""Whether code that the loader cannot run may read a file, judged by the file's path."""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from bzlyard.affected.revisions import folders_above, is_starlark
from bzlyard.base.workspace import BUILD_NAMES

_PROJECT_FILE = re.compile(
    r"(README|LICEN[CS]E|NOTICE|COPYING|AUTHORS|CONTRIBUT(ING|ORS)|CHANGELOG|CODEOWNERS|OWNERS"
    r"|SECURITY|CODE_OF_CONDUCT)(\.(md|rst|txt|adoc))?|\.git(ignore|attributes|lab-ci\.yml)",
    re.IGNORECASE,
)
_PROSE_ENDINGS = (".md", ".markdown", ".rst", ".adoc")
_PAGE_ENDINGS = (*_PROSE_ENDINGS, ".png", ".jpg", ".gif", ".svg", ".pdf", ".html", ".ipynb")
_DOCS_FOLDERS = frozenset(("doc", "docs", "documentation", "g3doc", "site"))
_WORKFLOW_FOLDERS = (".github/", ".gitlab/", ".circleci/", ".buildkite/", ".bazelci/")
_WORD = re.compile(r"[\w.+@*{}%/-]+")
_PLACEHOLDER = re.compile(r"%[sd]|\{\w*\}")


def is_documentation(path: str) -> bool:
    """Whether a path is a README or its kin, a docs page or a workflow file."""
    *folders, name = path.split("/")
    return (
        bool(_PROJECT_FILE.fullmatch(name))
        or path.startswith(_WORKFLOW_FOLDERS)
        or (not folders and name.endswith(_PROSE_ENDINGS))
        or (name.endswith(_PAGE_ENDINGS) and not _DOCS_FOLDERS.isdisjoint(folders))
    )


def may_glob(package: str, path: str, name: str, texts: Iterable[str]) -> bool:
    """Whether unread code in `package`, given `texts`, may take the file `name` at `path`.

    It may take any file of its package, but documentation and the root package's subfolders only
    if a text points at them, by name, pattern, folder or extension.
    """
    is_for_others = is_documentation(path) or is_starlark(path) or path.endswith(".bazelrc")
    if not (is_for_others or (package == "//" and "/" in name)):
        return True
    extension = posixpath.splitext(name)[1]
    hints = {name, extension, extension[1:], *folders_above(name)} - {""}
    return any(
        text.strip(":/") in hints or ("*" in text and fnmatchcase(name, text.replace("**/", "*")))
        for text in texts
    )


def path_words(text: str) -> set[str]:
    """The words of a text that may be paths or parts of one, with `*` for what is computed."""
    found = (word for word in _WORD.findall(text) if "//" not in word)  # Labels and URLs.
    words = (_PLACEHOLDER.sub("*", word).strip("/") for word in found)
    return {posixpath.normpath(word) for word in words if word.strip("*./")}


def script_words(path: str, text: str) -> Iterator[str]:
    """The files that a script may name, from the root: `$DIR/x` may start there or beside it."""
    folder = posixpath.dirname(path)
    for word in path_words(text):
        for tail in filter(None, (word, word.partition("/")[2])):
            if "*" not in tail:
                yield from (tail, posixpath.normpath(posixpath.join(folder, tail)))


def within_reach(
    anchors: Collection[str], words: Collection[str], paths: Iterable[str]
) -> set[str]:
    """Those of `paths` that code may read which starts at the folders `anchors` and knows `words`.

    It may list a folder of its own. From the root, the words must spell the way.
    """
    # `*.so` is about some other folder, so a pattern counts only if it starts with one.
    globs = [word for word in words if "/" in word.partition("*")[0] and "*" in word]

    def reaches(anchor: str, path: str) -> bool:
        is_plain = not is_documentation(path) and not is_starlark(path)
        if anchor and is_plain and path.startswith(f"{anchor}/"):
            return True
        way = posixpath.relpath(f"/{path}", f"/{anchor}") if anchor else path
        if way in words or all(part in words for part in way.split("/")):
            return posixpath.basename(path) not in BUILD_NAMES  # Every rule writes one.
        return is_plain and (
            any(folder in words for folder in folders_above(way))
            or any(fnmatchcase(way, glob) for glob in globs)
        )

    return {path for path in paths if any(reaches(anchor, path) for anchor in anchors)}
