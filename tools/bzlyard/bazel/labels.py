"""Labels as Bazel prints them."""


def repaired(text: str) -> str:
    """Bazel holds each byte of a label as one character, so UTF-8 comes out encoded twice."""
    if text.isascii():
        return text
    try:
        return text.encode("latin-1").decode()
    except UnicodeError:
        return text


def canonical(printed: str) -> str:
    """One spelling that Bazel accepts back: `//pkg:name`, or `@@canonical_name//pkg:name`."""
    if printed[:1] == "@":
        bare = printed.lstrip("@")
        printed = bare if bare[:1] == "/" else f"@@{bare}"
    return repaired(printed)


def repository_of(label: str) -> str:
    """The canonical name of the repository in a `canonical` label; empty for the main one."""
    return label.partition("//")[0][2:]
