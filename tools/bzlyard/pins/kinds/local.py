"""A module in a folder: `local_path_override`. It has no version."""

from bzlyard.pins.kinds.interface import Kind, Pinned

KIND = Kind(
    "local",
    read=lambda declared: Pinned("") if declared.kind == "local_path_override" else None,
    why_fixed=lambda pin: "it is a local folder",
)
