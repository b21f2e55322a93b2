"""A trace that workers record is as good as one recorded here."""

from tests.bzlyard_tests.ci.traced_compiler import FILES
from tests.cluster.harness import Client, needs_cluster
from tests.support.repos import git_repo

pytestmark = needs_cluster


def test_workers_record_cpp_python_children_and_shards(bazel_workspace):
    repo = git_repo(bazel_workspace(FILES).root)
    client = Client(repo.root)
    with client.cluster():
        recorded = client.json("trace", "--remote=local", "--output=trace")
        assert len(client.actions()) > len(recorded["tests"])
    assert (len(recorded["tests"]), recorded["untraced"]) == (8, {})

    for path, old, new, expected in (
        ("passes/inline.cc", "return cost", "return 0", "//:lit_test"),
        ("passes/inline.cc", "return 5", "return 6", "//:sharded_test"),
        ("front/lexer.py", "split()", "split(',')", "//:lexer_test"),
    ):
        repo.write(FILES | {path: FILES[path].replace(old, new)})
        assert client.json("affected", "--base=HEAD", "--trace=trace")["tests"] == [expected]
