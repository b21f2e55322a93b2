"""`ChangedPaths` against the file system itself."""

import random

import pytest

from bzlyard.ci.impact.paths import ChangedPaths
from tests.support.trees import write_tree


def _read(path):
    try:
        return path.read_text()
    except OSError:
        return None


@pytest.mark.parametrize("seed", range(40))
def test_a_path_that_reads_differently_is_reported(tmp_path, seed):
    rng = random.Random(seed)
    folders = ["a", "b", "a/c"]
    files = [f"{folder}/f" for folder in folders]
    links = [f"{folder}/{name}" for folder in folders for name in "lm"]
    write_tree(tmp_path, {path: path for path in files})

    def link(path):
        (tmp_path / path).unlink(missing_ok=True)
        (tmp_path / path).symlink_to("../" * path.count("/") + rng.choice(folders + files + links))

    for path in links:
        link(path)
    asked = [tmp_path / s / rest for s in links + files for rest in ("", "f", "l", "l/f", "m/l/f")]
    before = list(map(_read, asked))
    changed = rng.choice(files + links)
    if changed in files:
        (tmp_path / changed).write_text("new")
    else:
        link(changed)

    paths = ChangedPaths(tmp_path, {changed: "changed"})
    for path, old in zip(asked, before, strict=True):
        if _read(path) != old:
            assert paths.at(str(path)) == changed
        elif changed in files and old is not None:
            assert paths.at(str(path)) == ""


def test_a_folder_holds_what_its_links_lead_to(tmp_path):
    write_tree(tmp_path, {"data/a": "", "other/a": "", "far/b": ""})
    (tmp_path / "data/link").symlink_to("../far")
    paths = ChangedPaths(tmp_path, {"far/b": "changed", "other/gone": "deleted"})
    assert paths.at_or_beneath(f"{tmp_path}/data") == "far/b"
    assert (paths.listing(f"{tmp_path}/far"), paths.listing(str(tmp_path))) == ("", "other/gone")
