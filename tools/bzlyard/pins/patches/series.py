"""Classes each patch of a series against a source tree, and rebases those that can be."""

import posixpath
from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

from bzlyard.pins.patches.already_applied import has_moved, holds_hunk
from bzlyard.pins.patches.apply import (
    Files,
    apply_hunks,
    apply_patch,
    apply_section,
    creates_file,
    places,
    source_of,
    with_result,
)
from bzlyard.pins.patches.parse import Hunk, Lines, Patch, PatchError, Section
from bzlyard.pins.patches.rebase import hunk_lines, merge, rewritten

Applier = Callable[[Patch, Files], Files]

_NO_CHANGE = "it has no hunks, so it changes nothing"


class PatchStatus(StrEnum):
    APPLIES = "applies"
    OBSOLETE = "obsolete"
    PARTLY_UPSTREAM = "partly-upstream"
    CONFLICTS = "conflicts"
    UNREFERENCED = "unreferenced"
    UNCHECKED = "unchecked"


class Verdict(NamedTuple):
    """`rebased` is a text that does apply, for a patch that is partly upstream or conflicts."""

    patch: str
    status: PatchStatus
    message: str = ""
    line: int = 1
    hunk: str = ""
    rebased: bytes | None = None


class PatchedTree(NamedTuple):
    """The files that the patches touch, and the names of all."""

    files: Files
    names: frozenset[str] = frozenset()


class _SectionStep(NamedTuple):
    """A section's file before and after it, at the version that the patch was written for."""

    path: str
    before: Lines | None
    after: Lines | None


class _Remainder(NamedTuple):
    """What is left of a section. `hunks` is None where it can stay as it is."""

    files: Files
    is_upstream: bool = False
    is_trimmed: bool = False
    hunks: list[bytes] | None = None


def judge_series(
    patches: Sequence[Patch],
    tree: PatchedTree,
    base: PatchedTree | None = None,
    applier: Applier = apply_patch,
) -> list[Verdict]:
    """Each patch meets the tree as the earlier ones left it.

    `base` is the version that the series was written for. With it, a three-way merge decides.
    """
    judge = _Judge(tree, base, _steps(patches, base) if base else {}, applier)
    return [judge.verdict(number, patch) for number, patch in enumerate(patches)]


def _steps(patches: Sequence[Patch], base: PatchedTree) -> dict[tuple[int, int], _SectionStep]:
    steps, files = {}, base.files
    for number, patch in enumerate(patches):
        try:
            apply_patch(patch, files)
        except PatchError:
            continue  # It was not written for this version either.
        for index, section in enumerate(patch.sections):
            source = source_of(section, files)
            target = section.new if section.is_rename or not source else source
            before, files = files.get(source or ""), apply_section(section, files)
            after = files.get(target or "")
            lines = (None if file is None else file.lines for file in (before, after))
            steps[number, index] = _SectionStep(source or target or "", *lines)
    return steps


class _Judge:
    def __init__(
        self,
        tree: PatchedTree,
        base: PatchedTree | None,
        steps: dict[tuple[int, int], _SectionStep],
        applier: Applier,
    ) -> None:
        self._tree, self._base, self._steps, self._applier = tree, base, steps, applier
        self._files = tree.files
        self._upstream_sections: set[tuple[int, int]] = set()
        self._failed_sections: list[Section] = []

    def verdict(self, number: int, patch: Patch) -> Verdict:
        refusal, applied = None, None
        try:
            applied = self._applier(patch, self._files)
        except PatchError as error:
            refusal = error
        files, outcomes, failure = self._files, [], patch.error
        for index, section in enumerate(patch.sections):
            try:
                outcomes.append(self._outcome(section, files, (number, index)))
                files = outcomes[-1].files
            except PatchError as error:
                failure = failure or error
        has_hunks = any(section.hunks for section in patch.sections)
        # Another patcher may take what Bazel's own would not.
        by_other_rules = self._applier is not apply_patch and failure is not None
        if applied is not None and (by_other_rules or not has_hunks):
            self._files = applied
            is_idle = not (by_other_rules or patch.sections)
            return Verdict(patch.path, PatchStatus.APPLIES, _NO_CHANGE if is_idle else "")
        if failure := failure or (None if has_hunks else refusal):
            self._failed_sections += patch.sections
            self._files = files
            return _conflict(patch, failure)
        self._files = files
        if all(outcome.is_upstream for outcome in outcomes):
            return Verdict(patch.path, PatchStatus.OBSOLETE, "upstream contains it")
        fresh = {i: o.hunks for i, o in enumerate(outcomes) if o.is_upstream or o.hunks is not None}
        if any(outcome.is_upstream or outcome.is_trimmed for outcome in outcomes):
            message = "upstream contains a part of it, and the rest applies"
            return Verdict(
                patch.path, PatchStatus.PARTLY_UPSTREAM, message, rebased=rewritten(patch, fresh)
            )
        if not fresh:
            return (
                _conflict(patch, refusal) if refusal else Verdict(patch.path, PatchStatus.APPLIES)
            )
        refusal = refusal or PatchError("it would apply at the wrong place", 1)
        return _conflict(patch, refusal)._replace(rebased=rewritten(patch, fresh))

    def _outcome(self, section: Section, files: Files, key: tuple[int, int]) -> _Remainder:
        """Raises PatchError for a conflict."""
        step = self._steps.get(key)
        source = source_of(section, files)
        if key in self._upstream_sections:
            return _Remainder(files, is_upstream=True)
        if source is None or self._undoes_failed_patch(section):
            if source is None and self._is_deleted_upstream(section):
                return _Remainder(files, is_upstream=True)
            return _Remainder(apply_section(section, files))
        lines = files[source].lines
        if not section.hunks or (step and step.before == lines):
            return _Remainder(apply_section(section, files))
        result = self._merged(section, step, lines, key) if step else None
        if result is None:
            result = _without_held_hunks(section, source, lines, step)
        return _what_is_left(section, files, source, result)

    def _merged(
        self, section: Section, step: _SectionStep, lines: Lines, key: tuple[int, int]
    ) -> Lines | None:
        if step.after is None:
            return None
        before = step.before or ()
        # Where upstream took this patch and later ones that rework it, only their sum shows.
        later = [k for k, other in self._steps.items() if k >= key and other.path == step.path]
        for count, last in enumerate(later, 1):
            after = self._steps[last].after
            merged = None if after in (None, before) else merge(before, after or (), lines)
            if merged is None or (count > 1 and merged != lines):
                continue
            # A merge takes code that upstream moved for the deletion that the patch wants.
            if not any(has_moved(hunk, before, after or (), merged) for hunk in section.hunks):
                self._upstream_sections.update(later[1:count])
                return merged
        return None

    def _undoes_failed_patch(self, section: Section) -> bool:
        """Such a section looks as if it were upstream only because the other did not apply."""
        for other in self._failed_sections:
            for ours, theirs in ((b"-", b"+"), (b"+", b"-")) if other.paths & section.paths else ():
                changed = {
                    line for hunk in other.hunks for line in hunk.side(theirs) if line.strip()
                }
                if any(changed.intersection(hunk.side(ours)) for hunk in section.hunks):
                    return True
        return False

    def _is_deleted_upstream(self, section: Section) -> bool:
        """An absent file may also have moved, or the strip level may be wrong."""
        if section.new is not None or section.old is None or self._undoes_failed_patch(section):
            return False
        folder, name = posixpath.split(section.old)
        names = self._tree.names - self._base.names if self._base else self._tree.names
        for other_folder, other in map(posixpath.split, names):
            is_beside, is_alike = other_folder == folder, _stem(other) == _stem(name)
            # `BUILD` may have become `BUILD.bazel`. A file that is new beside it may be any name.
            if other == name or (is_beside or is_alike if self._base else is_beside and is_alike):
                return False
        if self._base is not None:
            return section.old in self._base.names
        return not folder or any(path.startswith(f"{folder}/") for path in self._tree.names)


def _stem(name: str) -> str:
    return name.lstrip(".").partition(".")[0].lower()


def _apply_at_own_place(hunks: Sequence[Hunk], path: str, original: Lines, lines: Lines) -> Lines:
    """Applies hunks as Bazel would, but not to a look-alike of the place that they are for."""
    result = apply_hunks(hunks, lines, path)
    for hunk in hunks:
        if len([*places(original, hunk.before)]) > max(1, len([*places(lines, hunk.before)])):
            message = f"upstream changed {path} where the hunk belongs; only a look-alike is left"
            raise PatchError(message, hunk.line, hunk)
    return result


def _without_held_hunks(
    section: Section, path: str, lines: Lines, step: _SectionStep | None
) -> Lines:
    """The lines after the hunks that they do not hold yet."""
    original = step.before or () if step else None
    pending = [
        hunk
        for hunk in section.hunks
        if not holds_hunk(lines, hunk, original)
        or (step and has_moved(hunk, original or (), step.after or (), lines))
    ]
    first = section.hunks[0]
    if step and pending and creates_file(section) and step.before is None:
        raise PatchError(f"upstream now has a {path} of its own", first.line, first)
    return _apply_at_own_place(pending, path, original or (), lines)


def _what_is_left(section: Section, files: Files, source: str, result: Lines) -> _Remainder:
    file = files[source]
    must_rename = section.is_rename and source == section.old
    if result == file.lines and not must_rename and section.executable in (None, file.executable):
        is_idle = all(hunk.before == hunk.after for hunk in section.hunks)
        return _Remainder(files, is_upstream=not is_idle)
    if section.is_rename and not must_rename:
        return _Remainder(apply_section(section, files))
    after = with_result(section, files, result)
    try:
        if apply_section(section, files) == after:
            return _Remainder(after)
    except PatchError:
        pass
    hunks = hunk_lines(file.lines, result)
    # Two diffs of one change may differ in lines that cancel out, so the sums are compared.
    old_sum = _sum_of([line for hunk in section.hunks for line in hunk.body])
    return _Remainder(after, is_trimmed=not hunks or _sum_of(hunks) != old_sum, hunks=hunks)


def _sum_of(diff: Sequence[bytes]) -> Counter[bytes]:
    """How often each line is added, less how often it is removed."""
    total = Counter(line[1:] for line in diff if line.startswith(b"+"))
    total.subtract(line[1:] for line in diff if line.startswith(b"-"))
    return total


def _conflict(patch: Patch, error: PatchError) -> Verdict:
    hunk = error.hunk.text if error.hunk else ""
    return Verdict(patch.path, PatchStatus.CONFLICTS, error.message, error.line, hunk)
