"""Downloads, archives and git remotes."""

import io
import tarfile
import zipfile

import pytest

from bzlyard.base.errors import UserError
from bzlyard.pins.checksums import parse_checksum
from bzlyard.pins.upstream import download as downloading
from bzlyard.pins.upstream.access import Access, Rejected, Unavailable
from bzlyard.pins.upstream.archives import Archive
from bzlyard.pins.upstream.download import download
from bzlyard.pins.upstream.registry import Registries
from bzlyard.pins.upstream.remotes import fetch_revision, list_refs
from tests.support.trees import write_tree
from tests.support.upstreams import (
    forge_fixture,  # noqa: F401
    integrity,
)

DATA = b"contents" * 1000


@pytest.fixture
def url(forge, monkeypatch):
    monkeypatch.setattr(downloading, "_PAUSES", (0, 0, 0, 0))
    forge.files["/f-1.0.bin"] = DATA
    return f"{forge.url}/f-1.0.bin"


def test_retries_what_may_pass_and_nothing_else(forge, url):
    forge.faults["/f-1.0.bin"] = [503, "cut", 429]
    assert download(Access(), [f"{forge.url}/absent", url]).read_bytes() == DATA
    assert forge.requests == ["/absent"] + ["/f-1.0.bin"] * 4
    forge.faults["/f-1.0.bin"] = [500] * 4
    with pytest.raises(Unavailable, match="HTTP 500"):
        download(Access(), [url])


def test_a_mirror_with_other_contents_is_passed_over(forge, url):
    forge.files["/bad"], checksum = b"other", parse_checksum(integrity(DATA))
    with pytest.raises(Rejected):
        download(Access(), [f"{forge.url}/bad"], checksum)
    assert download(Access(), [f"{forge.url}/bad", url], checksum).read_bytes() == DATA
    assert download(Access(offline=True), [url], checksum).read_bytes() == DATA


def test_offline_sources(tmp_path, forge, url):
    (tmp_path / "f-1.0.bin").write_bytes(b"local")
    for access in (
        Access(offline=True, distdirs=(tmp_path,)),
        Access(offline=True, rewrites={forge.url: tmp_path.as_uri()}),
    ):
        assert download(access, [url]).read_bytes() == b"local"
    with pytest.raises(Unavailable, match="--offline"):
        download(Access(offline=True), [url])
    assert not forge.requests


def test_progress_and_the_size_limit(forge, url, monkeypatch):
    monkeypatch.setattr(downloading, "_PROGRESS_SECONDS", -1)
    forge.files["/f-1.0.bin"], told = bytes(2 * 2**20), []
    download(Access(tell=told.append), [url])
    assert told[-1] == "  2 of 2 MiB"
    with pytest.raises(Unavailable, match="limit of 1 MiB"):
        download(Access(download_mib=1), [url])


def test_credentials_are_sent_and_never_shown(tmp_path, forge, url, monkeypatch):
    heard, told = [], []
    forge.faults["/f-1.0.bin"] = [
        lambda request: heard.append(request.headers["Authorization"]) or 403
    ] * 2
    with pytest.raises(Unavailable) as failure:
        download(Access(tell=told.append), [url.replace("://", "://me:hunter22@")])
    assert "hunter22" not in f"{failure.value}{told}"
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter22\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with pytest.raises(Unavailable):
        download(Access(), [url])
    assert heard == ["Basic bWU6aHVudGVyMjI="] * 2


def tar(folder, *members):
    """A member is a name and its bytes, or a name, a link's type and its target."""
    with tarfile.open(folder / "a.tar.gz", "w:gz") as archive:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 2:
                info.type, info.linkname = rest
            else:
                info.size = len(rest[0])
            archive.addfile(info, io.BytesIO(rest[0]) if info.size else None)
    return Archive(folder / "a.tar.gz", 1)


@pytest.mark.parametrize(
    "members",
    [
        [("p/../../out", b"x")],
        [("p/link", tarfile.SYMTYPE, "../.."), ("p/link/out", b"x")],
        [("p/hard", tarfile.LNKTYPE, "../out")],
        [("p/big", bytes(2**20 + 1))],
    ],
)
def test_an_unsafe_archive_is_refused(tmp_path, members):
    with pytest.raises(UserError, match=r"out of its folder|more than 1 MiB"):
        tar(tmp_path, *members).names()


def test_zip_files_have_the_same_limits(tmp_path):
    for name, data in (("../out", b"x"), ("big", bytes(2**20 + 1))):
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, data)
        with pytest.raises(UserError, match=r"out of its folder|more than 1 MiB"):
            Archive(tmp_path / "a.zip", 1).names()


def test_links_are_followed_only_inside(tmp_path):
    (tmp_path / "secret").write_text("secret")
    archive = tar(
        tmp_path,
        ("./p/real/f", b"text"),
        ("p/alias", tarfile.SYMTYPE, "real"),
        ("p/away", tarfile.SYMTYPE, str(tmp_path / "secret")),
    )
    blobs = archive.read("p/", ["alias/f", "away"]).blobs
    assert {name: blob.data for name, blob in blobs.items()} == {"alias/f": b"text"}
    archive.unpack("p", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["alias", "real"]


def test_a_cut_archive_is_refused(tmp_path):
    archive = tar(tmp_path, ("p/f", bytes(range(256)) * 99), ("p/g", b"x"))
    archive.path.write_bytes(archive.path.read_bytes()[:300])
    with pytest.raises(UserError, match="cannot be read"):
        archive.names()


def test_git_remotes(tmp_path, forge):
    project = forge.project("lib")
    first = project.release("v1", {"sub/f": "one"})
    project.repo.commit({"sub/f": "two"})
    refs = list_refs(Access(), project.remote)
    assert (refs.tags, refs.commit_of("HEAD")) == ({"v1": first}, project.repo.head)
    assert (
        fetch_revision(Access(), project.remote, first[:9]).read("sub", ["f"]).blobs["f"].data
        == b"one"
    )
    (tmp_path / "out").mkdir()
    fetch_revision(Access(), project.remote, "main").unpack("", tmp_path / "out")
    assert (tmp_path / "out/sub/f").read_text() == "two"


@pytest.mark.parametrize("remote", ["ext::touch {}", "--upload-pack=touch {}"])
def test_a_remote_is_never_a_command(tmp_path, remote):
    with pytest.raises(Unavailable):
        list_refs(Access(), remote.format(tmp_path / "ran"))
    assert not (tmp_path / "ran").exists()


def test_a_registrys_files_are_read_as_leniently_as_bazel_reads_them(tmp_path):
    files = {
        "metadata.json": '{"versions": ["1"], "yanked_versions": null}',
        "1/source.json": '\ufeff{"url": "file:///a", "patch_strip": "1", "patches": null}',
    }
    write_tree(tmp_path / "modules/a", files)
    registries = Registries(Access(), (tmp_path.as_uri(),))
    assert registries.metadata("a") == (("1",), {}, "")
    assert registries.source("a", "1")[1].patch_strip == 1


def test_a_redirect_is_followed_without_the_credentials(forge, url):
    heard = []

    def redirect(request):
        request.send_response(302)
        request.send_header("Location", "/f-1.0.bin")
        request.end_headers()

    forge.faults["/old"] = [redirect]
    forge.faults["/f-1.0.bin"] = [lambda request: heard.append(request.headers["Authorization"])]
    address = forge.url.replace("://", "://me:hunter22@") + "/old"
    assert (download(Access(), [address]).read_bytes(), heard) == (DATA, [None])
