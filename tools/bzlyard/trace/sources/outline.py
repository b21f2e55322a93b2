"""Which files have an outline, and in which language."""

from bzlyard.trace.sources.model import Outline

MAX_SOURCE_BYTES = 8 * 2**20
COMPILED_ENDINGS = (".c", ".cc", ".cpp", ".cxx", ".c++", ".C")
HEADER_ENDINGS = (".h", ".hh", ".hpp", ".hxx", ".h++", ".H")


def is_python(path: str) -> bool:
    # The runtime takes these folders for Python's own, and leaves them alone.
    return path.endswith(".py") and not any(
        part in f"/{path}" for part in ("/site-packages/", "/lib/python3")
    )


def is_cpp(path: str) -> bool:
    """Whether a file is C or C++ for the host. `.cu.cc` is the custom for GPU kernels."""
    return path.endswith((*COMPILED_ENDINGS, *HEADER_ENDINGS)) and ".cu." not in path


def is_traced(path: str) -> bool:
    return is_python(path) or is_cpp(path)


def outline_of(path: str, source: bytes) -> Outline | None:
    """None if the file is too large, or its lines and functions cannot be told."""
    if len(source) > MAX_SOURCE_BYTES:
        return None
    try:
        if is_python(path):
            from bzlyard.trace.sources import python

            return python.outline(source)
        from bzlyard.trace.sources import cpp

        return cpp.outline(source, is_header=path.endswith(HEADER_ENDINGS))
    except RecursionError:
        return None
