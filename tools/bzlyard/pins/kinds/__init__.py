"""The kinds of pin, one module each. `interface.Kind` says what a kind must answer, and when.

To add one, write a module with a `KIND`, and list it in `KINDS`. Nothing else names a kind.
"""

from bzlyard.pins.kinds import archive, bazel_version, file, git, local, module, tag
from bzlyard.pins.kinds.interface import Kind
from bzlyard.pins.model import Pin

KINDS = (local.KIND, file.KIND, archive.KIND, git.KIND, module.KIND, tag.KIND, bazel_version.KIND)
"""The first kind that recognises a declaration takes it."""

_BY_NAME = {kind.name: kind for kind in KINDS}


def kind_of(pin: Pin) -> Kind:
    return _BY_NAME[pin.kind]
