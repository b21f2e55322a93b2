"""What is wrong with a workspace's pins. All but `check_yanked` read only the checkout."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bzlyard.base.findings import Finding, split_location
from bzlyard.pins.addresses import by_trust, is_commit, read_address, version_in
from bzlyard.pins.checksums import parse_checksum
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.model import Pin
from bzlyard.pins.pylocks.pins import PythonPin
from bzlyard.pins.spelling import mentions
from bzlyard.pins.upstream.access import Access, Unavailable
from bzlyard.pins.versions import core, same_release


def check_pins(root: Path, pins: Sequence[Pin]) -> list[Finding]:
    findings = [
        Finding(code, _label(pin), pin.location, message)
        for pin in pins
        for code, message in (*_own_problems(root, pin), *_conflicts_with_others(pin, pins))
    ]
    return sorted(findings, key=lambda finding: (split_location(finding.location), finding.code))


def check_python_pins(pins: Sequence[PythonPin]) -> list[Finding]:
    """One hash in a file makes pip demand all of them."""
    hashed = {pin.path for pin in pins if pin.hashed}
    message = "the other entries have hashes, so pip refuses this one; lock it again"
    bare = (pin for pin in pins if pin.path in hashed and not pin.hashed)
    return [Finding("missing-hash", pin.name, pin.location, message) for pin in bare]


def check_yanked(access: Access, pins: Sequence[Pin]) -> Iterator[Finding]:
    """Asks each pin's index whether its version was withdrawn. Online, it raises Unavailable."""
    for pin in pins:
        index = kind_of(pin).version_index
        try:
            listing = index(access, pin).listing() if index and pin.version else None
        except Unavailable:
            if access.offline:
                continue
            raise
        if listing and listing.yanked is not None:
            advice = "no version can take its place yet, but --allow_yanked_versions accepts it"
            if listing.candidates:
                advice = f"`bzlyard bump {pin.name}` moves it to {listing.candidates[0]}"
            message = f"{pin.version} is yanked ({listing.yanked or 'no reason given'}); {advice}"
            yield Finding("yanked-version", _label(pin), pin.location, message)


def _label(pin: Pin) -> str:
    return f"@{pin.repository}" if pin.repository else pin.name


def _own_problems(root: Path, pin: Pin) -> Iterator[tuple[str, str]]:
    is_download = kind_of(pin).is_download
    if is_download and not pin.checksum:
        attribute = "integrity" if pin.module else "sha256"
        yield "missing-hash", f"nothing verifies the download; add `{attribute}`"
    elif is_download and parse_checksum(pin.checksum) is None:
        yield "missing-hash", f"{pin.checksum!r} is no well-formed hash; compute it again"
    if pin.is_branch:
        what = pin.version or "the default branch"
        yield "moving-branch", f"it follows {what}, which moves; pin a commit or a release"
    if is_download and (origin := read_address(by_trust(pin.urls)[0]).version):
        folder = pin.strip_prefix.partition("/")[0]
        if version_in(folder) and not _agrees_with(folder, origin, by_trust(pin.urls)[0]):
            message = f"the URL names {origin}, but strip_prefix is {pin.strip_prefix}"
            yield "prefix-mismatch", f"{message}; correct one of them"
        for url in pin.urls:
            other = read_address(url).version
            if (
                other
                and is_commit(other) == is_commit(origin)
                and not _agrees_with(url, origin, "")
            ):
                yield "mirror-mismatch", f"one URL names {origin} and another {other}; move both"
    for patch in pin.patches:
        if not patch.startswith("@") and not (root / patch).is_file():
            yield "missing-patch", f"{patch} does not exist; restore it or drop the reference"


def _agrees_with(text: str, version: str, url: str) -> bool:
    """Whether a folder's name agrees with the version in a URL."""
    found = version_in(text)
    if is_commit(version):
        # A forge spells the folder with the whole id, or, for its API, with seven digits.
        return found.startswith(version) or (len(found) < 40 and version.startswith(found))
    return (
        mentions(text, version)
        or core(version).replace("/", "-").replace("+", "-") in text.split("-")
        or same_release(found, version)
        # A release's files may be numbered apart from its tag, and named after a commit.
        or ("/releases/" in url and mentions(url.rpartition("/")[2], found))
        or ("ball/" in url and is_commit(found))
    )


def _conflicts_with_others(pin: Pin, pins: Sequence[Pin]) -> Iterator[tuple[str, str]]:
    if not pin.repository:
        return
    others = [other for other in pins if other is not pin and not other.shadowed]
    if pin.shadowed:
        winners = [o for o in others if o.name == pin.name and {*o.systems} & {*pin.systems}]
        what = (
            f"{winners[0].version} at {winners[0].location}" if winners else "another declaration"
        )
        yield "shadowed-pin", f"{pin.version or 'it'} has no effect: {what} wins; remove one"
    elif pin.systems == ("module",):
        twins = [o for o in others if o.systems == ("workspace",) and o.repository]
        twins = [o for o in twins if o.name == pin.repository] or [
            o for o in twins if o.name == pin.module
        ]
        for twin in twins:
            if message := _disagreement(pin, twin):
                yield "version-mismatch", f"{message} at {twin.location}; move them together"


def _disagreement(module: Pin, workspace: Pin) -> str:
    ours, theirs = module.version, workspace.version
    if not (ours and theirs):
        return ""
    if is_commit(ours) or is_commit(theirs):
        short, commit = sorted((ours, theirs), key=len)
        if commit.startswith(short[:40]) or commit[:7] in short:
            return ""
        if is_commit(ours) != is_commit(theirs):
            return f"MODULE.bazel has {ours}, which may not be WORKSPACE's {theirs}"
    elif same_release(ours, theirs):
        hashes = parse_checksum(module.checksum), parse_checksum(workspace.checksum)
        comparable = hashes[0] and hashes[1] and hashes[0].algorithm == hashes[1].algorithm
        if comparable and hashes[0] != hashes[1] and {*module.urls} & {*workspace.urls}:
            return f"MODULE.bazel has another hash for {ours} than WORKSPACE"
        return ""
    return f"MODULE.bazel has {ours}, but WORKSPACE has {theirs}"
