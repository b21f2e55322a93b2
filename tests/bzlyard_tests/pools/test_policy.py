import pytest

from bzlyard.base.errors import UserError
from bzlyard.base.workspace import open_workspace
from bzlyard.pools.policy import BUILTIN, read_policy
from tests.bzlyard_tests.pools.builders import policy
from tests.support.trees import write_tree

TEXT = "version: 1\npools:\n  default:\n  gpu: {properties: {a: b}, gpus: 1, cost: 2.5}\n"


def read(root, files):
    return read_policy(open_workspace(write_tree(root, {"WORKSPACE": "", **files})))


def test_no_file_means_the_builtin_policy(tmp_path):
    assert read(tmp_path, {}) is BUILTIN


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding):
    found = read(tmp_path, {"rbe/pools.yaml": TEXT.replace("\n", " \r\n").encode(encoding)})
    assert found.pools["gpu"].test_properties == {"test.a": "b"}
    assert found.pools["gpu"].cost == 2.5
    assert [rule.name for rule in found.rules] == ["single-gpu"]


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("latin-1", 2)])
def test_a_file_that_is_not_utf_8_is_refused(tmp_path, encoding, line):
    with pytest.raises(UserError, match=f"pools.yaml:{line}: the file is not UTF-8"):
        read(tmp_path, {"rbe/pools.yaml": "version: 1\n# é\n".encode(encoding)})


def test_a_configured_policy_must_exist_inside_the_workspace(tmp_path):
    config = {"bzlyard.yaml": "version: 1\npools: {policy: farm.yaml}\n"}
    with pytest.raises(UserError, match=r"farm\.yaml: cannot read"):
        read(tmp_path, config)
    assert read(tmp_path, {"farm.yaml": TEXT}).source == "farm.yaml"
    with pytest.raises(UserError, match=r"bzlyard\.yaml:2: pools\.output must be a path inside"):
        read(tmp_path, {"bzlyard.yaml": "version: 1\npools: {output: ../x.bzl}\n"})


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("pool: {}", 2, "unknown field `pool`"),
        ("pools: [a]", 2, "expected"),
        ("pools:\n  default:\n    gpu: 1", 4, "unknown field `gpu`"),
        ("pools:\n  default:\n    workers: -1", 4, ">= 0"),
        ("pools:\n  default:\n    cost: .nan", 4, "expected"),
        ("pools:\n  default: {vendor: amd}", 3, "add `gpus: 1`"),
        ("pools:\n  default:\n  gpu: {gpus: 1}", 4, "same properties"),
        ("pools:\n  default:\n    properties: {test.Pool: a}", 4, "bzlyard adds `test.`"),
        ("pools:\n  default:\n    properties: {cuda: 12.10}", 4, "put it in quotes"),
        ('pools:\n  default:\n    properties: {a: "b\\nc"}', 3, "invisible"),
        ("pools:\n  a b:", 3, "is no name"),
        ("pools:\n  cpu:", 1, "nowhere to go"),
        ("rules:\n- {pool: gup, tags: [a]}", 3, "did you mean gpu?"),
        ("rules:\n- {tags: [a]}", 3, "missing required field `pool`"),
        ("rules:\n- {pool: gpu}\n- {pool: default, tags: [a]}", 4, "can never match"),
        ("rules:\n- {pool: gpu, name: a, tags: [a]}\n- {pool: gpu, name: a}", 4, "two rules"),
        ("rules:\n- {pool: gpu, sizes: [huge]}", 3, "huge"),
        ("rules:\n- {pool: gpu, tags: ['sm[89]0']}", 3, "no tag glob"),
        ("rules:\n- {pool: gpu, tags: ['-']}", 3, "no tag glob"),
        ("rules:\n- {pool: gpu, any_tags: [-a]}", 3, "no tag glob"),
        ("rules:\n- {pool: gpu, labels: [a/...]}", 3, "start it with //"),
        ("rules:\n- {pool: gpu, labels: [//.../a]}", 3, "no target pattern"),
        ("rules:\n- {pool: gpu, labels: ['@r//...']}", 3, "this repository"),
        ("rules:\n- {pool: gpu, vendor: AMD}", 3, "one of amd, intel, nvidia"),
        ("pools:\n  default: {gpus: 1, vendor: nvida}", 3, "one of amd, intel, nvidia"),
        ("needs:\n- {tag: 'a:2'}", 3, "leave the count out"),
        ("needs:\n- {tag: a, architecture: 'sm*'}", 3, "exactly one"),
        pytest.param(f"known_tags: [{'a,' * 1001}]", 2, "more than 1000", id="too many"),
    ],
)
def test_a_mistake_is_refused_by_line(text, line, said):
    with pytest.raises(UserError) as caught:
        policy(text)
    assert caught.value.location == f"rbe/pools.yaml:{line}"
    assert said in caught.value.message
