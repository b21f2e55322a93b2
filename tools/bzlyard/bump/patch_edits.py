"""Carries the patches of moved pins over to the new version."""

import posixpath
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from bzlyard.base.errors import UserError
from bzlyard.bump.model import BumpRequest, PatchAction, PatchConflict
from bzlyard.pins.editing import Draft
from bzlyard.pins.model import Pin
from bzlyard.pins.patches.checking import Checker
from bzlyard.pins.patches.references import patches_in_use
from bzlyard.pins.patches.series import PatchStatus, Verdict


def update_patches(
    draft: Draft,
    steps: Sequence[tuple[Pin, Pin]],
    request: BumpRequest,
    checker: Checker,
    notes: list[str],
) -> tuple[Draft, tuple[PatchAction, ...]]:
    """Drops the obsolete patches and rebases the others. `steps` pair old pins with new ones."""
    unwanted: dict[Pin, set[str]] = {}
    rebased: dict[str, bytes] = {}
    actions: dict[str, PatchAction] = {}
    for old, pin in steps:
        asked = {path for path in pin.patches if names_patch(request.drop_patches, path)}
        actions |= {path: PatchAction(path, "dropped", "on request") for path in sorted(asked)}
        unwanted[draft.counterpart(pin)] = dropped = asked
        pin = replace(pin, patches=tuple(path for path in pin.patches if path not in asked))
        if request.skip_patches:
            notes += ["the patches were not checked"] if pin.patches else []
            continue
        verdicts = checker.verdicts(pin, draft.sources.read, old) if pin.patches else []
        _refuse([v for v in verdicts if _needs_a_person(v) and v.rebased is None], pin)
        for verdict in verdicts:
            if verdict.status is PatchStatus.OBSOLETE:
                dropped.add(verdict.patch)
                actions[verdict.patch] = PatchAction(verdict.patch, "dropped", verdict.message)
            elif verdict.rebased is not None:
                rebased.setdefault(verdict.patch, verdict.rebased)
                is_partial = verdict.status is PatchStatus.PARTLY_UPSTREAM
                why = "upstream contains a part of it" if is_partial else "its context changed"
                actions[verdict.patch] = PatchAction(verdict.patch, "rebased", why)
            elif verdict.status is PatchStatus.UNCHECKED:
                notes.append(f"{verdict.patch} is not checked: {verdict.message}")
    for name in request.drop_patches if steps else ():
        if not any(names_patch([name], path) for path in actions):
            raise UserError(f"--drop-patch {name} names none of the patches of {steps[0][1].name}")
    draft = drop_patches(draft, unwanted, notes).with_files(rebased)
    moved = {pin.declarations: pin for _, pin in steps}
    for pin in draft.pins.pins if actions and not request.skip_patches else ():
        # Every user of a patch that changed must still take its whole series.
        if pin.declarations in moved or (rebased.keys() & pin.patches and not pin.shadowed):
            pin = replace(moved.get(pin.declarations, pin), patches=pin.patches)
            _refuse(
                [v for v in checker.verdicts(pin, draft.sources.read) if _does_not_apply(v)], pin
            )
    return draft, tuple(actions.values())


def drop_patches(draft: Draft, unwanted: Mapping[Pin, Collection[str]], notes: list[str]) -> Draft:
    """Takes patches out of these pins, and deletes each file that nothing else uses."""
    draft = draft.without_patches({pin: some for pin, some in unwanted.items() if some})
    paths = {path for some in unwanted.values() for path in some if not path.startswith("@")}
    if not paths:
        return draft
    used = patches_in_use(draft.workspace.root, draft.pins, draft.sources, paths)
    draft, kept = draft.without_files(sorted(paths - used))
    notes += [f"{path} stays, since something else uses it" for path in sorted({*used, *kept})]
    return draft


def names_patch(names: Collection[str], path: str) -> bool:
    """Whether a path, a label or a bare file name stands for this patch."""
    paths = (posixpath.normpath(name.lstrip("@").replace(":", "/").lstrip("/")) for name in names)
    return any(f"/{path}".endswith(f"/{each}") for each in paths) or path in names


def _needs_a_person(verdict: Verdict) -> bool:
    is_in_doubt = verdict.status is PatchStatus.UNCHECKED and not verdict.patch.startswith("@")
    return verdict.status is PatchStatus.CONFLICTS or is_in_doubt


def _does_not_apply(verdict: Verdict) -> bool:
    return verdict.status is not PatchStatus.APPLIES and not verdict.patch.startswith("@")


def _refuse(verdicts: Sequence[Verdict], pin: Pin) -> None:
    if verdicts:
        first = verdicts[0]
        more = f" (and {len(verdicts) - 1} more)" if verdicts[1:] else ""
        raise PatchConflict(
            f"{first.patch}{more} does not fit {pin.name} {pin.version}: {first.message}; "
            "mend it, or pass --drop-patch",
            f"{first.patch}:{first.line}",
            tuple(PatchAction(v.patch, "conflicts", v.message, v.hunk) for v in verdicts),
        )
