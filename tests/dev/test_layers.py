import pytest

from dev.layers import violations
from tests.support.trees import write_tree


@pytest.mark.parametrize(
    ("path", "source", "message"),
    [
        ("tools/bzlyard/base/a.py", "from bzlyard.ci import plan", "may not import bzlyard.ci"),
        (
            "tools/bzlyard/deps/a.py",
            "def f():\n import bzlyard.pools",
            ":2: bzlyard.deps.a may not",
        ),
        ("tools/bzlyard/deps/a.py", "from bzlyard import pins", "may not import bzlyard.pins"),
        ("tools/bzlyard/cli/a.py", "import hlokit", "may not import hlokit"),
        ("tools/bzlyard/extra.py", "", "extra is in no layer"),
        ("compiler/hlokit/ir/a.py", "from hlokit import passes", "may not import hlokit.passes"),
        ("compiler/hlokit/passes/a.py", "import hlokit.backends.cpu", "may not import"),
    ],
)
def test_a_broken_layer_is_named(tmp_path, path, source, message):
    (found,) = violations(write_tree(tmp_path, {path: source}))
    assert message in found


def test_lower_layers_and_the_same_part_may_be_imported(tmp_path):
    source = "import os\nfrom bzlyard import __version__, graph\nfrom bzlyard.ci.jobs import Job"
    assert not list(violations(write_tree(tmp_path, {"tools/bzlyard/ci/a.py": source})))
