from tests.support.cli import run_cli
from tests.support.trees import write_tree

LOAD = 'load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")\n'
UNVERIFIED = 'http_archive(name = "{0}", urls = ["https://example.com/{0}-1.0.tar.gz"])\n'


def test_a_baseline_accepts_the_findings_of_the_named_pins_and_keeps_the_others(tmp_path):
    def check(*args):
        return run_cli("-C", tmp_path, "pins", "check", *args)

    def reported(*args):
        return [finding["label"] for finding in check("--format=json", *args).json()["findings"]]

    write_tree(tmp_path, {"WORKSPACE": LOAD + "".join(map(UNVERIFIED.format, "abc"))})
    assert check("a", "--update-baseline").code == check("b", "--update-baseline").code == 0
    assert reported() == ["@c"]
    assert reported("--no-baseline") == ["@a", "@b", "@c"]
    write_tree(tmp_path, {"WORKSPACE": LOAD + "\n" + UNVERIFIED.format("b")})
    result = check()
    assert (result.code, "no longer apply" in result.stderr) == (0, True)
    assert check("--update-baseline").code == 0
    assert "@a" not in (tmp_path / "bzlyard-pins-baseline.json").read_text()
