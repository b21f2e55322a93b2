"""The attributes in which repository rules name their sources, and reading their values."""

from collections.abc import Iterator, Mapping
from typing import Any

PATCH_ATTRIBUTES = ("patches", "patch_file", "patch_files", "patch")
URL_ATTRIBUTES = ("urls", "url", "jar_urls", "artifact_urls", "mirrors")
PREFIX_ATTRIBUTES = ("strip_prefix", "stripPrefix")
CHECKSUM_ATTRIBUTES = ("sha256", "integrity", "jar_sha256", "artifact_sha256", "sha", "sum")


def strings(value: Any) -> Iterator[str]:
    """Every string in an attribute's value, at any depth."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings(item)


def first_text(attrs: Mapping[str, Any], *keys: str) -> str:
    """The first of these attributes that is a string and not empty."""
    return next((value for key in keys if isinstance(value := attrs.get(key), str) and value), "")


def version_attribute(attrs: Mapping[str, Any]) -> str:
    """The version that a `bazel_dep`, an override or an extension's tag states outright."""
    python = first_text(attrs, "python_version") if attrs.get("@tag") == "toolchain" else ""
    return first_text(attrs, "version") or ", ".join(strings(attrs.get("versions"))) or python
