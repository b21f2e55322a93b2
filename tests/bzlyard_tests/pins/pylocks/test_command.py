"""Python bumps through `bzlyard bump`, with an index and GitHub's API on loopback."""

import pytest

from tests.support.cli import run_cli
from tests.support.github import fake_github
from tests.support.package_index import package_index
from tests.support.repos import git_repo

CONFIG = """\
version: 2
updates:
  - package-ecosystem: pip
    directory: /build
    schedule: {interval: weekly}
    cooldown: {default-days: 7}
    ignore: [{dependency-name: markdown, versions: [">=4"]}]
    commit-message: {prefix: deps}
    labels: [python]
"""


@pytest.fixture
def index(monkeypatch, tmp_path):
    with package_index(monkeypatch, tmp_path / "uv") as served:
        served.add("markdown", "3.8")
        served.add("markdown", "3.8.1")
        served.add("markdown", "3.9")
        served.add("markdown", "3.9.1", age=1)
        served.add("markdown", "4.0")
        served.add("theme", "1.0", ["markdown!=3.9"])
        yield served


def files(index, version):
    lock = index.entry("markdown", version, "-r build/requirements.in", "theme")
    lock += index.entry("theme", "1.0", "-r build/requirements.in")
    return {
        "build/requirements.in": f"markdown=={version}  # docs\ntheme\n",
        "build/requirements_lock_3_11.txt": lock,
        "build/requirements_lock_3_12.txt": lock,
    }


def test_to_one_version_in_the_working_tree(index, tmp_path):
    repo = git_repo(tmp_path / "repo", {"MODULE.bazel": "", **files(index, "3.8")})
    command = ("-C", repo.root, "bump", "markdown", "--no-test", "--no-commit", "--to")
    refused = run_cli(*command, "3.9")
    assert refused.code and "does not fit" in refused.stdout + refused.stderr
    assert repo.git("status", "--porcelain") == ""
    done = run_cli(*command, "3.8.1")
    assert done.code == 0, done.stderr
    expected = files(index, "3.8.1")
    assert {path: (repo.root / path).read_text() for path in expected} == expected


def test_the_newest_allowed_version_that_fits_gets_one_pull_request(index, tmp_path, monkeypatch):
    start = {"MODULE.bazel": "", ".github/dependabot.yml": CONFIG, **files(index, "3.8")}
    repo = git_repo(tmp_path / "repo", start)
    repo.git("clone", "--quiet", "--bare", ".", tmp_path / "origin")
    repo.git("remote", "add", "origin", tmp_path / "origin")
    with fake_github(monkeypatch) as hub:
        for _ in range(2):
            done = run_cli("-C", repo.root, "bump", "--no-test", "--pull-request")
            assert done.code == 0, done.stdout + done.stderr
    assert "`schedule` is not acted on" in done.stdout + done.stderr
    (pull,) = hub.pulls
    assert pull["title"] == "deps: Bump markdown from 3.8 to 3.8.1 in /build"
    assert pull["labels"] == [{"name": "python"}]
    for path, text in files(index, "3.8.1").items():
        assert repo.git("show", f"{pull['head']['ref']}:{path}") + "\n" == text
