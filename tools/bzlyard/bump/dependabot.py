"""An existing `.github/dependabot.yml`, as plain decisions."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from unicodedata import normalize

import msgspec
from msgspec.structs import fields

from bzlyard.base.config import Document, read_document
from bzlyard.base.errors import UserError
from bzlyard.bump.globs import excludes_path, matches_directory
from bzlyard.bump.version_ranges import in_range, is_range, update_type

_ECOSYSTEMS = {"pip": "pip", "uv": "pip", "bazel": "bazel"}

_Days = Annotated[int, msgspec.Meta(ge=0, le=36_500)]
_SemverType = Literal[
    "version-update:semver-major", "version-update:semver-minor", "version-update:semver-patch"
]


class _Keys(msgspec.Struct, frozen=True, rename="kebab"):
    """The fields of a subclass are the keys that are acted on."""


class _Allow(_Keys, frozen=True):
    dependency_name: str = "*"
    dependency_type: Literal["direct", "indirect", "all", "production", "development"] = "all"
    update_types: tuple[_SemverType, ...] = ()


class _Ignore(_Keys, frozen=True):
    dependency_name: str = "*"
    versions: tuple[str, ...] | str = ()
    update_types: tuple[_SemverType, ...] = ()

    @property
    def ranges(self) -> tuple[str, ...]:
        return (self.versions,) if isinstance(self.versions, str) else self.versions


class _Group(_Keys, frozen=True):
    patterns: tuple[str, ...] = ("*",)
    exclude_patterns: tuple[str, ...] = ()
    update_types: tuple[Literal["major", "minor", "patch"], ...] = ()
    dependency_type: Literal["production", "development"] | None = None
    applies_to: Literal["version-updates", "security-updates"] = "version-updates"


class _Cooldown(_Keys, frozen=True):
    default_days: _Days = 3
    semver_major_days: _Days = 0
    semver_minor_days: _Days = 0
    semver_patch_days: _Days = 0
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class _Message(_Keys, frozen=True):
    prefix: str = ""
    prefix_development: str = ""
    include: Literal["scope"] | None = None


class _BranchName(_Keys, frozen=True):
    separator: Literal["/", "-", "_"] = "/"


class UpdateRules(_Keys, frozen=True):
    """One entry of `updates`. `Rules()` holds the defaults."""

    package_ecosystem: str = ""
    directory: str | None = None
    directories: tuple[str, ...] = ()
    allow: tuple[_Allow, ...] = ()
    ignore: tuple[_Ignore, ...] = ()
    groups: dict[str, _Group] = {}
    cooldown: _Cooldown | None = None
    commit_message: _Message = _Message()
    exclude_paths: tuple[str, ...] = ()
    limit: Annotated[int, msgspec.Meta(ge=0)] = msgspec.field(
        default=5, name="open-pull-requests-limit"
    )
    labels: tuple[str, ...] = ("dependencies",)
    reviewers: tuple[str, ...] = ()
    assignees: tuple[str, ...] = ()
    milestone: int | None = None
    target_branch: str = ""
    pull_request_branch_name: _BranchName = _BranchName()

    @property
    def separator(self) -> str:
        return self.pull_request_branch_name.separator

    def allows(self, name: str, direct: bool = True, development: bool = False) -> bool:
        """Whether to look for updates at all. With no `allow`, only direct ones are."""
        whole = [rule for rule in self.ignore if not (rule.ranges or rule.update_types)]
        if self._matches(name, [rule.dependency_name for rule in whole]):
            return False
        kinds = {"all", "indirect"}
        if direct:
            kinds = {"all", "direct", "development" if development else "production"}
        patterns = [rule.dependency_name for rule in self.allow if rule.dependency_type in kinds]
        return self._matches(name, patterns) if self.allow else direct

    def ignores(self, name: str, old: str, new: str) -> bool:
        """Whether this one version is passed over."""
        kind = f"version-update:semver-{update_type(old, new)}"
        allowing = [rule for rule in self.allow if self._matches(name, [rule.dependency_name])]
        if allowing and all(r.update_types and kind not in r.update_types for r in allowing):
            return True
        return any(
            kind in rule.update_types
            or any(in_range(new, text) for text in rule.ranges)
            or not (rule.ranges or rule.update_types)
            for rule in self.ignore
            if self._matches(name, [rule.dependency_name])
        )

    def excludes(self, path: str) -> bool:
        """Whether `exclude-paths` covers a file, given by its path from the root."""
        parts = _parts(path)
        starts = [n for n in range(len(parts)) if self.covers("/".join(parts[:n]))]
        inner = [parts[n:end] for n in starts for end in range(n + 1, len(parts) + 1)]
        return any(excludes_path(pattern, each) for pattern in self.exclude_paths for each in inner)

    def cooldown_days(self, name: str, old: str, new: str) -> int:
        """How old the new version must be. Only an entry of dependabot.yml has a cooldown."""
        rule = self.cooldown or _Cooldown()
        is_included = any(fnmatchcase(name, pattern) for pattern in rule.include or ["*"])
        is_excluded = any(fnmatchcase(name, pattern) for pattern in rule.exclude)
        if is_excluded or not (is_included and self.package_ecosystem):
            return 0
        days: int = getattr(rule, f"semver_{update_type(old, new)}_days", 0)
        return days if days and self.package_ecosystem != "bazel" else rule.default_days

    def group(self, name: str, old: str, new: str, development: bool = False) -> str:
        """The first group that takes the update; "" if it goes alone."""
        for title, group in self.groups.items():
            if (
                group.applies_to == "version-updates"
                and group.dependency_type in (None, "development" if development else "production")
                and (not group.update_types or update_type(old, new) in group.update_types)
                and self._matches(name, group.patterns)
                and not self._matches(name, group.exclude_patterns)
            ):
                return title
        return ""

    def subject(self, text: str, development: bool = False) -> str:
        """A commit's subject, such as `Bump x from 1 to 2`, with the configured prefix."""
        message = self.commit_message
        prefix = (development and message.prefix_development) or message.prefix
        prefix = re.sub(r"\s+", " ", prefix)
        if not prefix:
            return text
        if message.include:
            prefix = f"{prefix.rstrip(': ')}({'deps-dev' if development else 'deps'})"
        if prefix[-1].isalnum() or prefix[-1] in ")]":
            prefix += ":"
        return f"{prefix.rstrip()} {text}"

    def covers(self, directory: str) -> bool:
        parts = _parts(directory)
        if self.directory is not None:
            return parts == _parts(self.directory)
        return any(matches_directory(pattern, parts) for pattern in self.directories)

    def _matches(self, name: str, patterns: Sequence[str]) -> bool:
        def plain(text: str) -> str:
            python = _ECOSYSTEMS.get(self.package_ecosystem) == "pip"
            return (re.sub(r"[-_.]+", "-", text) if python else text).lower()

        return any(
            fnmatchcase(plain(name), re.sub(r"[?\[]", r"[\g<0>]", plain(p))) for p in patterns
        )


class Dependabot(NamedTuple):
    """`unused` has a line for each key that is not acted on."""

    updates: tuple[UpdateRules, ...]
    unused: tuple[str, ...]
    root: Path

    def rules_for(self, ecosystem: str, directory: str, branch: str = "") -> UpdateRules | None:
        """The entry for a directory: the one that targets `branch`, or else the default branch."""
        ours = [r for r in self.updates if _ECOSYSTEMS[r.package_ecosystem] == ecosystem]
        ours.sort(key=lambda rules: (rules.target_branch != branch, bool(rules.target_branch)))
        folders, above = [directory], "/".join(_parts(directory)[:-1])
        # Dependabot also looks one folder down, which is how `/` comes to cover `/build`.
        if ecosystem == "pip" and not any((self.root / above).glob("*requirements*.*")):
            folders.append(above)
        return next((rules for folder in folders for rules in ours if rules.covers(folder)), None)


class _File(_Keys, frozen=True):
    version: int
    updates: tuple[dict[str, Any], ...]


_NESTED: dict[str, type[_Keys]] = {
    "allow": _Allow,
    "ignore": _Ignore,
    "groups": _Group,
    "cooldown": _Cooldown,
    "commit-message": _Message,
    "pull-request-branch-name": _BranchName,
}


def read_dependabot(root: Path) -> Dependabot | None:
    """Reads the file, if the checkout has one."""
    paths = [root / ".github" / f"dependabot.{ending}" for ending in ("yml", "yaml")]
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        return None
    document = read_document(path, root)
    if str(document.data.get("version")) != "2":
        raise UserError("expected `version: 2`", document.location("version"))
    updates, unused = [], list(_unused(document, _File, document.data))
    for index, entry in enumerate(document.convert(_File).updates):
        where = document.location("updates", index, "package-ecosystem")
        ecosystem = entry.get("package-ecosystem")
        if not isinstance(ecosystem, str):
            raise UserError("each update needs a `package-ecosystem`, such as pip or bazel", where)
        if ecosystem not in _ECOSYSTEMS:
            # Passing over a misspelled entry would lift its `ignore` rules.
            if (meant := normalize("NFKC", ecosystem).lower().strip(". ")) in _ECOSYSTEMS:
                raise UserError(f"write `package-ecosystem: {meant}`", where)
            unused.append(f"{where}: `package-ecosystem: {ecosystem}` is not acted on")
            continue
        updates.append(_read_rules(document, index))
        unused += _unused(document, UpdateRules, entry, "updates", index)
    return Dependabot(tuple(updates), tuple(unused), root)


def _read_rules(document: Document, index: int) -> UpdateRules:
    entry = document.data["updates"][index]
    for key in [key for key, value in entry.items() if value is None]:
        del entry[key]
    for place, rule in enumerate(entry["ignore"] if isinstance(entry.get("ignore"), list) else ()):
        versions = rule.get("versions") if isinstance(rule, dict) else None
        for text in versions if isinstance(versions, list) else [versions or "*"]:
            where = document.location("updates", index, "ignore", place, "versions")
            if not isinstance(text, str):
                raise UserError(f"put the version {text} in quotes", where)
            if not is_range(text):
                raise UserError(f"cannot read the range {text!r}; write it as '>=1.2, <2'", where)
    rules = document.convert(UpdateRules, "updates", index)
    if (rules.directory is None) == (not rules.directories):
        where = document.location("updates", index)
        raise UserError("each update needs either `directory` or `directories`", where)
    return rules


def _unused(document: Document, kind: type[_Keys], data: Any, *path: str | int) -> Iterator[str]:
    known = {field.encode_name for field in fields(kind)}
    for key, value in data.items():
        unheeded = key not in known or (key, value) == ("applies-to", "security-updates")
        bazel_days = key.startswith("semver-") if kind is _Cooldown and not unheeded else False
        if bazel_days:
            unheeded = document.data["updates"][path[1]]["package-ecosystem"] == "bazel"
        if unheeded:
            yield f"{document.location(*path, key)}: `{key}` is not acted on"
        elif kind is UpdateRules and value and (inner := _NESTED.get(key)):
            if isinstance(value, list) or key == "groups":
                for step, item in value.items() if key == "groups" else enumerate(value):
                    yield from _unused(document, inner, item, *path, key, step)
            else:
                yield from _unused(document, inner, value, *path, key)


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]
