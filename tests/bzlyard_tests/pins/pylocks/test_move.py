"""Moving a package, against an index on loopback. The results are installed for real."""

import os
import subprocess
import sys

import pytest

from bzlyard.base.errors import UserError
from bzlyard.pins.pylocks.move import EntryChange, move, newest_fitting
from bzlyard.pins.pylocks.pins import PythonPin, find_pins
from bzlyard.pins.pylocks.versions import is_old_enough, newer_versions
from tests.support.package_index import package_index
from tests.support.trees import write_tree

LOCK = "requirements_lock.txt"
DIRECT = "-r requirements.in"
TAGS = ("py3-none-any", "cp311-cp311-win_amd64", "cp312-cp312-macosx_11_0_arm64")


@pytest.fixture
def index(monkeypatch, tmp_path_factory):
    with package_index(monkeypatch, tmp_path_factory.getbasetemp() / "uv") as served:
        served.add("markdown", "3.8")
        served.add("markdown", "3.8.1", tags=TAGS)
        served.add("other", "1.0")
        served.add("other", "2.0")
        yield served


@pytest.fixture
def moved(tmp_path):
    def run(files, *arguments, **options):
        root = write_tree(tmp_path / "checkout", files)
        result = move(root, *arguments, **options)
        return {path: data.decode() for path, data in result.files.items()}

    return run


def install(folder, text):
    lock = write_tree(folder, {"lock.txt": text}) / "lock.txt"
    command = ["uv", "pip", "install", "--python", sys.executable, "--target", folder / "site"]
    done = subprocess.run([*command, "--require-hashes", "-r", lock], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return sorted(path.name[:-10] for path in (folder / "site").glob("*.dist-info"))


def test_moves_every_file_and_nothing_else(index, moved, tmp_path):
    def files(version):
        lock = "# Ours.\n" + index.entry("markdown", version, DIRECT) + index.entry("other", "1.0")
        return {
            "requirements.in": f"other\nMarkdown == {version}  # for the docs\n",
            "requirements_lock_3_11.txt": lock,
            "requirements_lock_3_12.txt": lock,
            "docs/requirements.txt": f"markdown=={version}\nsphinx>=4",
        }

    result = moved(files("3.8"), "Markdown", "3.8.1")
    assert result == files("3.8.1")
    assert install(tmp_path, result["requirements_lock_3_11.txt"]) == [
        "markdown-3.8.1",
        "other-1.0",
    ]
    assert list(moved({}, "markdown", "3.8.1", ["docs"])) == ["docs/requirements.txt"]
    assert moved(result, "markdown", "3.8.1") == {}
    assert moved({}, "markdown", "3.8") == files("3.8")


@pytest.mark.parametrize(
    "layout",
    [
        "markdown=={v} --hash={h}|  # one line\n| --hash=",
        "markdown=={v} \\\n\t--hash {h}|\n| \\\n\t--hash ",
        "markdown[x]=={v} \\\n  --hash={h}|| \\\n  --hash=",
        'markdown=={v}; python_version>"3" \\\n --hash={h}| \\\n # via a\n| \\\n --hash=',
        "markdown=={v} ; os_name != 'x' \\  # why\n    --hash={h}|\n| \\\n    --hash=",
    ],
)
@pytest.mark.parametrize(("newline", "encoding"), [("\n", "utf-8"), ("\r\n", "utf-8-sig")])
def test_one_hash_becomes_several_in_the_files_style(index, tmp_path, layout, newline, encoding):
    def text(version):
        head, tail, separator = layout.split("|")
        body = head.format(v=version, h=separator.join(index.hashes("markdown", version))) + tail
        return f"# Café\n{body}".replace("\n", newline).encode(encoding)

    for old, new in (("3.8", "3.8.1"), ("3.8.1", "3.8")):
        root = write_tree(tmp_path, {LOCK: text(old)})
        assert move(root, "markdown", new).files == {LOCK: text(new)}


def test_adds_and_moves_what_the_new_version_requires(index, tmp_path):
    index.add("app", "1.0", ["markdown"], extras=["fast"])
    requires = ["markdown>3.8", "other", "fresh", "zippy; extra == 'fast'", "no; extra == 'slow'"]
    index.add("app", "2.0", requires, extras=["fast", "slow"])
    index.add("fresh", "1.0", ["deep"])
    index.add("deep", "1.0")
    index.add("deep", "2.0")
    index.add("zippy", "1.0")
    lock = index.entry("app", "1.0", DIRECT) + index.entry("markdown", "3.8", "app")
    lock += index.entry("other", "1.0", DIRECT)
    source = "app[fast]==1.0\nother\n-c limits.txt\n"
    root = write_tree(tmp_path, {"requirements.in": source, "limits.txt": "deep<2", LOCK: lock})
    result = move(root, "app", "2.0")
    assert result.files["requirements.in"] == source.replace("1.0", "2.0").encode()
    assert result.files[LOCK].decode() == (
        index.entry("app", "2.0", DIRECT)
        + index.entry("deep", "1.0", "fresh")
        + index.entry("fresh", "1.0", "app")
        + index.entry("markdown", "3.8.1", "app")
        + index.entry("other", "1.0", DIRECT, "app")
        + index.entry("zippy", "1.0", "app")
    )
    assert EntryChange("deep", "", "1.0", LOCK) in result.changes
    assert len(install(tmp_path, result.files[LOCK])) == 6


def test_a_requirement_may_move_down(index, moved):
    index.add("app", "1.0", ["other"])
    index.add("app", "2.0", ["other<2"])
    lock = index.entry("app", "1.0") + index.entry("other", "2.0")
    expected = index.entry("app", "2.0") + index.entry("other", "1.0")
    assert moved({LOCK: lock}, "app", "2.0") == {LOCK: expected}


@pytest.mark.parametrize("annotated", [True, False])
def test_a_user_that_forbids_the_version_moves_up_or_stops_it(index, moved, annotated):
    def lock(user, other):
        return index.entry("other", other, *["user"] * annotated) + index.entry("user", user)

    index.add("user", "0.5", ["other"])
    index.add("user", "1.0", ["other<2"])
    with pytest.raises(UserError, match=r"lock.txt:1: other 2.0 does not fit.*other<2"):
        moved({LOCK: lock("1.0", "1.0")}, "other", "2.0")
    index.add("user", "1.1", ["other<3"])
    assert moved({}, "other", "2.0") == {LOCK: lock("1.1", "2.0")}
    with pytest.raises(UserError, match="does not fit"):
        moved({"requirements.in": "user==1.0\n"}, "other", "2.0")


def test_finds_the_newest_version_that_fits(index, tmp_path):
    index.add("other", "3.0")
    index.add("user", "1.0", ["other<3"])
    write_tree(tmp_path, {LOCK: index.entry("other", "1.0") + index.entry("user", "1.0")})
    pin = find_pins(tmp_path)[0]
    assert newest_fitting(tmp_path, pin, "3.0", lambda *_: True) == "2.0"
    assert newest_fitting(tmp_path, pin, "3.0", lambda _, version: version != "2.0") == "3.0"


def test_a_conflict_that_was_there_before_moves_nothing(index, moved):
    index.add("user", "1.0", ["markdown>3.8"])
    rest = index.entry("markdown", "3.8") + index.entry("user", "1.0")
    result = moved({LOCK: index.entry("other", "1.0") + rest}, "other", "2.0")
    assert result == {LOCK: index.entry("other", "2.0") + rest}


def test_takes_hashes_from_each_of_pips_indexes(index, moved, monkeypatch, tmp_path):
    with package_index(monkeypatch, tmp_path / "uv") as extra:
        extra.add("markdown", "3.8.1")
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", index.url)
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", extra.url)
        result = moved({LOCK: index.entry("markdown", "3.8")}, "markdown", "3.8.1")
    assert result == {LOCK: index.entry("markdown", "3.8.1")}


def test_a_range_in_the_source_holds(index, moved, tmp_path):
    project = '[project]\ndependencies = ["other<2", "markdown==3.8"]  # "markdown==3.8"\n'
    lock = "".join(
        index.entry(*pin, "me (pyproject.toml)") for pin in (("markdown", "3.8"), ("other", "1.0"))
    )
    with pytest.raises(UserError, match=r"pyproject.toml:2 asks for <2"):
        moved({"pyproject.toml": project, LOCK: lock}, "other", "2.0")
    assert moved({}, "markdown", "3.8.1")["pyproject.toml"] == project.replace("3.8", "3.8.1", 1)
    (pin,) = [pin for pin in find_pins(tmp_path / "checkout") if pin.name == "other"]
    assert list(newer_versions(pin)) == []


def test_each_python_gets_what_it_can_run(index, moved):
    index.add("other", "3.0", python=">=3.12")
    old, new = "requirements_lock_3_11.txt", "requirements_lock_3_12.txt"
    files = dict.fromkeys((old, new), index.entry("other", "1.0"))
    assert moved(files, "other", "3.0") == {new: index.entry("other", "3.0")}
    assert moved({}, "other", "3.0", accept=lambda pin, version: True) == {
        old: index.entry("other", "2.0"),
        new: index.entry("other", "3.0"),
    }
    with pytest.raises(UserError, match=r"no 3.0 for Python 3.11"):
        moved({"requirements.in": "other==1.0\n"}, "other", "3.0")
    with pytest.raises(UserError, match=r"your index has no 9.0"):
        moved({}, "other", "9.0")


def test_a_universal_lock_keeps_its_forks(index, moved):
    index.add("other", "3.0", ["markdown", "win; sys_platform == 'win32'"], python=">=3.12")
    index.add("win", "1.0")
    head = "# uv pip compile --universal --python-version 3.11\n"
    old = index.entry("other", "1.0", marker="python_full_version < '3.12'")
    late, mac = "python_full_version >= '3.12'", "sys_platform == 'darwin'"
    lock = (
        index.entry("markdown", "3.8", marker=mac) + old + index.entry("other", "2.0", marker=late)
    )
    assert moved({LOCK: head + lock}, "other", "3.0")[LOCK] == (
        head
        + index.entry("markdown", "3.8", marker=f"{late} or {mac}")
        + old
        + index.entry("other", "3.0", marker=late)
        + index.entry("win", "1.0", marker=f"{late} and sys_platform == 'win32'")
    )


def test_an_entry_for_another_platform_moves(index, moved):
    def lock(version):
        return "# pip-compile\n" + index.entry("other", version, marker="sys_platform == 'win32'")

    assert moved({LOCK: lock("1.0")}, "other", "2.0") == {LOCK: lock("2.0")}


def test_unrelated_pins_stay_although_absent_yanked_or_without_a_wheel(index, tmp_path):
    witness = tmp_path / "built"
    for version in ("1.0", "1.1"):
        index.add("source", version, tags=(), setup=f"open({str(witness)!r}, 'w')")
    index.add("source", "2.0")
    index.add("pulled", "1.0", yanked=True)
    index.add("pulled", "1.1")
    rest = "private==1.0 --hash=sha256:00\n" + index.entry("pulled", "1.0")
    rest += index.entry("source", "1.0")
    root = write_tree(tmp_path, {LOCK: index.entry("other", "1.0") + rest})
    result = move(root, "other", "2.0")
    assert result.files[LOCK].decode() == index.entry("other", "2.0") + rest
    assert "private 1.0" in result.notes[0] and "source 1.0" in result.notes[0]
    assert move(root, "source", "1.1").files[LOCK].decode().endswith(index.entry("source", "1.1"))
    assert not witness.exists() and not any("tar.gz" in path for path in index.requests)


def test_the_checkouts_own_index_and_command_are_not_used(index, tmp_path, monkeypatch):
    theirs = index.url.replace("simple", "theirs")
    head = f"# pip-compile requirements.in; touch {tmp_path}/ran\n--extra-index-url {theirs}\n"
    files = {
        LOCK: head + index.entry("other", "1.0"),
        "requirements.in": f"-i {theirs}\n-r {theirs}/more.txt\nother\n",
        "uv.toml": f'extra-index-url = ["{theirs}"]\n',
    }
    monkeypatch.chdir(write_tree(tmp_path, files))
    monkeypatch.delenv("UV_NO_CONFIG")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    result = move(tmp_path, "other", "2.0")
    assert result.files[LOCK].decode() == head + index.entry("other", "2.0")
    assert "not used" in result.notes[0]
    assert not (tmp_path / "ran").exists() and not any("theirs" in p for p in index.requests)


@pytest.mark.parametrize("way", ["variable", "file", "folder", "uv's relative folder"])
def test_pips_settings_are_used(index, moved, tmp_path, monkeypatch, way):
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    # Were the settings lost, uv's own default would be asked; this keeps that on loopback.
    monkeypatch.setenv("HTTPS_PROXY", index.url.removesuffix("/simple"))
    if way == "file":
        monkeypatch.delenv("PIP_INDEX_URL")
        text = f"[install]\nindex_url = {index.url}\nextra-index-url = {index.url}/\n"
        write_tree(tmp_path, {"pip.conf": text})
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    if way == "folder":
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("PIP_FIND_LINKS", str(write_tree(tmp_path / "wheels", index.files)))
    if way == "uv's relative folder":
        monkeypatch.chdir(write_tree(tmp_path / "wheels", index.files).parent)
        monkeypatch.setenv("PIP_NO_INDEX", "1")
        monkeypatch.setenv("UV_FIND_LINKS", "wheels")
    result = moved({LOCK: index.entry("markdown", "3.8")}, "markdown", "3.8.1")
    assert result == {LOCK: index.entry("markdown", "3.8.1")}
    assert bool(index.requests) == ("folder" not in way)


def test_extras_in_the_source_do_not_hide_the_pin(index, moved):
    for version in ("1.0", "1.1"):
        index.add("app", version, extras=["fast"])

    def files(version):
        lock = index.entry("app", version, DIRECT)
        return {"requirements.in": f"app[fast]=={version}\n", LOCK: lock}

    assert moved(files("1.0"), "app", "1.1") == files("1.1")


def test_newer_versions(index):
    for version in ("2.0.post1", "3.0rc1", "3.0rc2", "4.0a1"):
        index.add("other", version)
    index.add("other", "2.1", yanked=True)
    index.add("other", "2.2", python=">=3.13")

    def newer(version, python="3.12"):
        return list(newer_versions(PythonPin("other", version, python=python)))

    assert newer("1.0") == ["2.0.post1", "2.0"]
    assert newer("2.0.post1", "3.13") == ["2.2"]
    assert newer("3.0rc1") == ["3.0rc2"]
    with pytest.raises(UserError, match="does not have absent"):
        next(newer_versions(PythonPin("absent", "1.0")))


def test_cooldown(index):
    index.add("other", "3.0", age=2)
    pin = PythonPin("other", "1.0")
    assert [is_old_enough(pin, version, 7) for version in ("2.0", "3.0")] == [True, False]
    index.dates = False
    assert is_old_enough(pin, "3.0", 7) is None


def test_a_password_in_the_index_address_is_not_shown(index, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url.replace("//", "//me:hunter2pass@"))
    with pytest.raises(UserError) as raised:
        next(newer_versions(PythonPin("absent", "1.0")))
    assert "hunter2pass" not in str(raised.value)


def test_finds_pins_with_their_python_and_origin(tmp_path):
    outside = write_tree(tmp_path / "outside", {"requirements.txt": "secret==1\n"})
    root = write_tree(
        tmp_path / "checkout",
        {
            "build/requirements.in": "-r base.txt\nA_b[x]>=1,<3\n-r ../../outside/requirements.txt",
            "build/base.txt": "-r requirements.in\nc==2\nd==1.*\ne @ https://e.example/e.whl\n",
            "build/requirements_lock_3_13_ft.txt": (
                "a-b==1.5\n    # via -r build/requirements.in\nc==2\nf==3  # via a-b\n"
            ),
            "MODULE.bazel": 'pip.parse(python_version="3.10", lock="//py:requirements.txt")',
            "py/requirements.txt": "j==1",
            "env/pyvenv.cfg": "",
            "env/requirements.txt": "g==1\n",
            "tests/lit.cfg.py.in": "h==1\n",
            "old/requirements.txt": "# with Python 3.9\ni==1\n".encode("utf-8-sig"),
        },
    )
    os.symlink(outside / "requirements.txt", root / "requirements.txt")
    assert [(p.name, p.location, p.python, p.direct, p.allowed) for p in find_pins(root)] == [
        ("c", "build/base.txt:2", "3.13", True, ""),
        ("a-b", "build/requirements_lock_3_13_ft.txt:1", "3.13", True, "<3,>=1"),
        ("c", "build/requirements_lock_3_13_ft.txt:3", "3.13", True, ""),
        ("f", "build/requirements_lock_3_13_ft.txt:4", "3.13", False, ""),
        ("i", "old/requirements.txt:2", "3.9", True, ""),
        ("j", "py/requirements.txt:1", "3.10", True, ""),
    ]
