"""Changes to a requirement file's text, in that file's own style."""

import itertools
import re
from collections.abc import Collection, Sequence

from packaging.markers import Marker

from bzlyard.graph.edit.source import Edit
from bzlyard.pins.pylocks.environments import ANY, LockTarget
from bzlyard.pins.pylocks.syntax import LockEntry, RequirementsText

_HASH_OPTION = re.compile(r"--hash[=\s]\s*\Z")


def set_version(
    file: RequirementsText, entry: LockEntry, version: str, hashes: Sequence[str]
) -> list[Edit]:
    edits = [Edit(*entry.version_span, version)]
    if not entry.hashes:
        return edits
    slots = list(entry.hashes)
    gaps = [(before[1], after) for before, after in itertools.pairwise(slots)]
    # Hashes go from the end, and those after a comment last, so that the comment stays.
    gaps.sort(key=lambda gap: ("#" in file.text[gap[0] : gap[1][0]], -gap[0]))
    for start, slot in gaps[: max(len(slots) - len(hashes), 0)]:
        edits.append(Edit(start, slot[1], ""))
        slots.remove(slot)
    values = list(hashes[: len(slots)])
    values[-1] = _separator(file, entry).join(hashes[len(slots) - 1 :])
    return edits + [Edit(*slot, value) for slot, value in zip(slots, values, strict=True)]


def widen_marker(entry: LockEntry, marker: str) -> Edit:
    everywhere = LockTarget("3.0", ANY)
    if not everywhere.where(entry.marker) <= everywhere.where(marker):
        marker = str(Marker(f"({entry.marker}) or ({marker})"))
    return Edit(*entry.marker_span, _spelled(marker))


def add_entry(
    file: RequirementsText, new: LockEntry, hashes: Sequence[str], users: Collection[str]
) -> Edit:
    """Inserts an entry where sorting by name puts it."""
    text = f"{new.name}=={new.version}{_spelled(new.marker)}"
    if hashed := [entry for entry in file.entries if entry.hashes]:
        separator = _separator(file, max(hashed, key=lambda entry: len(entry.hashes)))
        text += "".join(separator + value for value in hashes)
    if users and (annotated := [entry for entry in file.entries if entry.via_span]):
        lead, indent = _via_lead(file, annotated[0])
        text += lead + _via(file, sorted(users), indent)
    earlier = list(itertools.takewhile(lambda entry: entry.name <= new.name, file.entries))
    position = earlier[-1].block[1] if earlier else file.entries[0].block[0]
    if earlier and file.text[position - 1] not in "\r\n":
        return Edit(position, position, file.newline + text)
    return Edit(position, position, text + file.newline)


def add_users(file: RequirementsText, entry: LockEntry, users: Collection[str]) -> list[Edit]:
    """Adds names to an entry's `# via` comment, if it has one."""
    if not (users and entry.via_span):
        return []
    return [
        Edit(*entry.via_span, _via(file, sorted([*entry.via, *users]), _via_lead(file, entry)[1]))
    ]


def _spelled(marker: str) -> str:
    return " ; " + (marker if "'" in marker else marker.replace('"', "'")) if marker else ""


def _separator(file: RequirementsText, entry: LockEntry) -> str:
    """What stands between two hashes, with the `--hash=`."""
    ends = [entry.marker_span[1], *(end for _, end in entry.hashes)]
    gaps = [file.text[end:start] for end, (start, _) in zip(ends, entry.hashes, strict=False)]
    plain = [gap for gap in gaps if not _HASH_OPTION.sub("", gap).strip("\\ \t\r\n")]
    return plain[-1] if plain else f" \\{file.newline}    --hash="


def _via_lead(file: RequirementsText, entry: LockEntry) -> tuple[str, str | None]:
    """The space before a `# via`, and its indent if it has a line of its own."""
    before = file.text[entry.block[0] : (entry.via_span or entry.block)[0]]
    space = before[len(before.rstrip(" \t")) :]
    own_line = before.rstrip(" \t").endswith(("\r", "\n"))
    return (file.newline + space, space) if own_line else ("  ", None)


def _via(file: RequirementsText, users: Sequence[str], indent: str | None) -> str:
    if indent is None or len(users) == 1 or re.search(r"# via [^\r\n]*,", file.text):
        return f"# via {', '.join(users)}"
    return "# via" + "".join(f"{file.newline}{indent}#   {user}" for user in users)
