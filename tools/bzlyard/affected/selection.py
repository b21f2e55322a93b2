"""The answer to "what does this change affect?"."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from bzlyard.graph.label import Label
from bzlyard.graph.model import LoadError

BY_TAG = "the tag"
"""Starts the reason for a target that every change selects."""
ANY_MODULE = "*"
"""In `Seeds.repositories`: any module may have moved, also one that the root does not name."""


class Guess(StrEnum):
    """What the static graph could not see, when it selected a target to be safe."""

    ABSENT_MACRO = "a macro of an absent repository"
    ABSENT_REPOSITORY = "the dependencies of an absent repository"
    COMPUTED_EDGE = "a computed label or path"
    UNREAD_PACKAGE = "a package that does not load"
    OTHER_PROFILE = "another profile"


class Seeds(NamedTuple):
    """Where a change enters the graph, besides its files. Each entry has its reason.

    Their reverse dependencies in Bazel's own graph of the working tree can replace every guess.
    """

    targets: Mapping[Label, str] = {}
    """The targets that are new, gone or defined differently, or may be, under any profile."""
    packages: Mapping[str, str] = {}
    """The packages that may declare something else in a part that the static graph lacks.

    A target that Bazel finds there counts as changed, unless the graph has it and is sure of it.
    """
    repositories: Mapping[str, str] = {}
    """The repositories whose contents differ, or may, as the root repository names them."""
    starlark: frozenset[Label] = frozenset()
    """The .bzl files whose code changed."""
    everything: tuple[str, ...] = ()
    """The changes that can alter any target, such as an option in .bazelrc."""


class Selection(NamedTuple):
    """`targets` and `tests` are sorted, and are complete even when `everything` is true."""

    everything: bool
    targets: tuple[Label, ...]
    tests: tuple[Label, ...]
    notes: tuple[str, ...]
    """Why more, or less, was selected than the edges show, one sentence each."""
    changed: tuple[str, ...]
    """The paths that differ from the merge base, relative to the workspace's root."""
    causes: Mapping[str, str]
    """For each affected label or step, the step before it."""
    merge_base: str = ""
    guesses: Mapping[Label, Guess] = {}
    """Those of `targets` that no sure edge leads to."""
    seeds: Seeds = Seeds()
    entries: Mapping[str, str] = {}
    """Each step that is affected other than through the graph's edges, with the step before it."""
    unaccounted: tuple[str, ...] = ()
    """Those of `changed` that nothing in the static graph reads."""
    blind_spots: tuple[str, ...] = ()
    """Why Bazel may find more tests than these; empty if the checkout shows everything."""
    already_broken: Mapping[str, LoadError] = {}
    """The packages that fail to load as they did at the merge base, with unchanged inputs."""

    def chain(self, label: Label) -> list[str]:
        """A shortest way from a change to `label`, which comes last; empty if it is unaffected."""
        if label not in self.causes:
            return []
        steps = [label]
        while steps[-1] in self.causes:
            steps.append(self.causes[steps[-1]])
        return steps[::-1]
