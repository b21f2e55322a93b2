"""Bazel's filters on tests and builds, for a plan. Bazel applies them again when it runs."""

from collections.abc import Callable, Collection, Sequence

from bzlyard.bazel.flags import last_value
from bzlyard.graph.model import Target

_TIMEOUTS = {"small": "short", "medium": "moderate", "large": "long", "enormous": "eternal"}


def _size(test: Target) -> str:
    size = test.attrs.get("size")
    return size if isinstance(size, str) else "medium"


def _timeout(test: Target) -> str:
    timeout = test.attrs.get("timeout")
    return timeout if isinstance(timeout, str) else _TIMEOUTS.get(_size(test), "")


_TEST_FILTERS: dict[str, Callable[[Target], Collection[str]]] = {
    "test_tag_filters": lambda test: test.tags,
    "test_size_filters": lambda test: [_size(test)],
    "test_timeout_filters": lambda test: [_timeout(test)],
    "test_lang_filters": lambda test: [test.kind.removesuffix("_test")],
}


def active_filters(flags: Sequence[str]) -> list[str]:
    """The few flags that the functions below look at, so that each test need not search all."""
    names = (*_TEST_FILTERS, "build_tag_filters")
    return [f"--{name}={value}" for name in names if (value := last_value(flags, name))]


def passes_test_filters(test: Target, flags: Sequence[str]) -> bool:
    return not flags or all(
        _passes(properties(test), wanted)
        for name, properties in _TEST_FILTERS.items()
        if (wanted := last_value(flags, name))
    )


def passes_build_filters(target: Target, flags: Sequence[str]) -> bool:
    return not flags or _passes(target.tags, last_value(flags, "build_tag_filters") or "")


def _passes(properties: Collection[str], filters: str) -> bool:
    """One wanted value is enough, and `manual` is no filter."""
    items = filters.split(",")
    excluded = {item[1:] for item in items if item.startswith("-")}
    wanted = {item.removeprefix("+") for item in items if item[:1] != "-"} - {"", "manual"}
    return excluded.isdisjoint(properties) and not (wanted and wanted.isdisjoint(properties))
