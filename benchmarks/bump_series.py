"""Bumps one pin of a real workspace, with archives made from the dependency's git history.

    python -m benchmarks.bump_series WORKSPACE NAME UPSTREAM_CLONE [--at COMMIT] [--to TAG]

Nothing is downloaded, and neither checkout is changed. A forge compresses otherwise than git does,
so the copy's old hash is first set to that of the archive made here. GNU patch, with no fuzz, then
checks the series that the bump leaves.
"""

import argparse
import base64
import hashlib
import json
import resource
import tempfile
from pathlib import Path

from benchmarks.bump_replay import bump, export
from bzlyard.base import process
from bzlyard.base.files import write_atomic
from bzlyard.base.workspace import open_workspace
from bzlyard.pins.addresses import by_trust, read_address
from bzlyard.pins.listing import choose_pins, list_pins
from bzlyard.pins.model import Pin
from bzlyard.pins.spelling import respell, spellings
from bzlyard.vcs.git import Git


def _pins(root: Path, name: str) -> list[Pin]:
    return choose_pins(list_pins(open_workspace(root)).pins, [name], related=True)


def _publish(upstream: Git, pin: Pin, module: str, ref: str, folder: Path) -> str:
    """Writes the archive of a ref and its registry entry, and returns its SHA-256."""
    table = spellings(pin.version, ref)
    prefix, name = (respell(text, table) for text in (pin.strip_prefix, pin.urls[-1]))
    data = upstream.output("archive", "--format=tar.gz", f"--prefix={prefix}/", ref)
    write_atomic(path := folder / "dist" / name.rpartition("/")[2], data)
    digest = hashlib.sha256(data)
    integrity = f"sha256-{base64.b64encode(digest.digest()).decode()}"
    source = {"url": path.as_uri(), "integrity": integrity, "strip_prefix": prefix}
    write_atomic(folder / "modules" / module / ref / "source.json", json.dumps(source))
    return digest.hexdigest()


def _applies_with_gnu_patch(upstream: Git, pin: Pin, root: Path) -> bool:
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as name:
        process.run(["tar", "x"], cwd=Path(name), stdin=upstream.output("archive", pin.version))
        command = ["patch", f"-p{pin.patch_strip}", "--fuzz=0", "--forward", "--batch"]
        patches = [(root / path).read_bytes() for path in pin.patches]
        return not any(process.run(command, cwd=Path(name), stdin=data).code for data in patches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workspace", type=Path)
    parser.add_argument("name")
    parser.add_argument("upstream", type=Path)
    parser.add_argument("--at", default="HEAD", help="the workspace's commit to start from")
    parser.add_argument("--to", help="default: whatever bump finds")
    parser.add_argument("--drop-patch", action="append", default=[], help="as for `bzlyard bump`")
    parser.add_argument("--keep", type=Path, help="a new folder to leave the result in")
    args = parser.parse_args()
    upstream = Git(args.upstream.resolve())
    with tempfile.TemporaryDirectory(prefix="bzlyard-") as name:
        folder = (args.keep or Path(name)).resolve()
        export(Git(args.workspace), args.at, root := folder / "workspace")
        pins = _pins(root, args.name)
        archive = next(pin for pin in pins if pin.kind == "archive")
        module = next((pin for pin in pins if pin.kind == "module"), archive)
        tags = upstream.output("tag", "--sort=creatordate").decode().split()
        tags = [args.to] if args.to else tags[tags.index(module.version) :]
        tags += [module.version] if module is not archive and args.to else []
        write_atomic(
            folder / "modules" / module.name / "metadata.json", json.dumps({"versions": tags})
        )
        commits = {upstream.commit(tag) or tag for tag in tags if archive.version not in tags}
        refs = {archive.version, *tags, *commits}
        hashes = {ref: _publish(upstream, archive, module.name, ref, folder) for ref in refs}
        path = root / archive.location.rpartition(":")[0]
        path.write_text(path.read_text().replace(archive.checksum, hashes[archive.version]))

        remote = read_address(by_trust(archive.urls)[0]).remote
        flags = [f"--rewrite={remote}={upstream.top.as_uri()}", f"--distdir={folder / 'dist'}"]
        flags += [f"--registry={folder.as_uri()}", *([f"--to={args.to}"] if args.to else [])]
        flags += [f"--drop-patch={patch}" for patch in args.drop_patch]
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = bump(root, args.name, *flags, "--format=json")
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
        if not done.stdout:
            raise SystemExit(done.stderr.decode())
        (row,) = json.loads(done.stdout)["bumps"]
        actions = {patch["patch"]: patch["action"] for patch in row["patches"]}
        print(
            f"{row['name']} {row['old']} to {row['new']}: {row['status']}, {seconds:.1f} s of CPU"
        )
        print("\n| Patch | Result |\n|---|---|")
        for patch in dict.fromkeys(path for pin in pins for path in pin.patches):
            print(f"| {patch} | {actions.get(patch, 'fits' if done.code else 'unchanged')} |")
        if done.code:
            return
        fits = all(_applies_with_gnu_patch(upstream, pin, root) for pin in _pins(root, args.name))
        print(f"\nFiles changed: {', '.join(row['files'])}. GNU patch takes the series: {fits}.")


if __name__ == "__main__":
    main()
