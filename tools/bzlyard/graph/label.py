"""Labels.

A label is a string in one canonical form: `//a/b:b` in the root repository, `@repo//a/b:b`
elsewhere, where `repo` is the name that the root repository uses. A package is `//a/b` or
`@repo//a/b`. Graphs hold millions of labels, and a string is the cheapest thing to decode and hash.
"""

from collections.abc import Mapping
from typing import TypeAlias

Label: TypeAlias = str


def resolve(text: str, package: str = "//", names: Mapping[str, str] | None = None) -> Label:
    """The canonical form of a label written in `package`. `names` maps repository names.

    Raises ValueError for text that is no label.
    """
    if text.startswith("@"):
        repo, slashes, rest = text.lstrip("@").partition("//")
        if not slashes:
            rest = f":{repo}"
        if "+" in repo or "~" in repo:
            repo = apparent_name(repo)
        if names:
            repo = names.get(repo, repo)
        prefix = f"@{repo}//" if repo else "//"
    elif text.startswith("//"):
        rest = text[2:]
        # These two pseudo-packages mean the same in every repository.
        special = rest.startswith(("conditions:", "visibility:"))
        prefix = "//" if special else package[: package.index("//") + 2]
    else:
        name = text.removeprefix(":")
        if "/" in name or ":" in name or name in ("", "..") or not name.isprintable():
            _check(text, "", name)
        return f"{package}:{name}"
    path, colon, name = rest.partition(":")
    if not colon:
        name = path.rpartition("/")[2]
    _check(text, path, name)
    return f"{prefix}{path}:{name}"


def apparent_name(canonical: str) -> str:
    """The name in a canonical one: `module+`, `module~1.0` or `module++extension+name`."""
    parts = canonical.replace("~", "+").split("+")
    return parts[0] if len(parts) <= 2 else parts[-1]


def _check(text: str, path: str, name: str) -> None:
    whole = f"/{path}/{name}/" if path else f"/{name}/"
    if ":" in name or "//" in whole or "/../" in whole or not whole.isprintable():
        raise ValueError(f"invalid label {text!r}")


def package_of(label: Label) -> str:
    """`//a/b` for `//a/b:c`."""
    return label.partition(":")[0]


def name_of(label: Label) -> str:
    """`c` for `//a/b:c`."""
    return label.partition(":")[2]


def repo_of(label: str) -> str:
    """The repository of a label or a package; empty for the root."""
    return label[1 : label.index("//")] if label[0] == "@" else ""


def path_of(label: str) -> str:
    """The path of a file label, or the folder of a package, inside its repository."""
    folder, _, name = label.partition("//")[2].partition(":")
    return f"{folder}/{name}" if folder and name else folder or name


def package_id(repo: str, folder: str) -> str:
    """The package in `folder` of a repository."""
    return f"@{repo}//{folder}" if repo else f"//{folder}"


def shorten(label: Label, package: str = "") -> str:
    """The label as buildifier writes it in `package`: `:c`, `//a/b` or `@repo`."""
    home, _, name = label.partition(":")
    if home == package:
        return f":{name}"
    if home == f"@{name}//":
        return f"@{name}"
    return home if home.rpartition("/")[2] == name else label
