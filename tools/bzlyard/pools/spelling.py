"""Tells a misspelt tag from a project's own."""

import re
from collections.abc import Iterable

from bzlyard.pools import globs
from bzlyard.pools.model import Policy

# A typo in one of these silently changes where or whether Bazel runs a test.
_BAZEL_TAGS = (
    "block-network",
    "cpu:*",
    "exclusive",
    "exclusive-if-local",
    "external",
    "local",
    "manual",
    "no-cache",
    "no-remote",
    "no-remote-cache",
    "no-remote-cache-upload",
    "no-remote-exec",
    "no-sandbox",
    "requires-darwin",
    "requires-fakeroot",
    "requires-network",
    "resources:*",
    "supports-graceful-termination",
)
_SEPARATOR = re.compile(r"[-_ .]+")
_SHORT_WORD = 5
_MAX_TAG = 200


def suggestion(word: str, known: Iterable[str]) -> str:
    """`; did you mean X?`, or nothing."""
    import difflib

    close = difflib.get_close_matches(word[:_MAX_TAG], list(known), 1)
    return f"; did you mean {close[0]}?" if close else ""


class KnownTags:
    """The tags that mean something to Bazel or to a policy."""

    def __init__(self, policy: Policy) -> None:
        routing = [g.removeprefix("-") for rule in policy.rules for g in rule.tags + rule.any_tags]
        needs = [need.tag for need in policy.needs]
        self._own = policy.known_tags
        self._known = [*needs, *routing, *policy.inherited_tags, *self._own, *_BAZEL_TAGS]
        self.literals = [glob for glob in self._known if "*" not in glob and "?" not in glob]
        stems = (re.split(r"[*?]", glob)[0] for glob in self._known if glob not in self.literals)
        self._stems = [stem.rstrip("-_") for stem in stems if len(stem) > _SHORT_WORD]

    def knows(self, tag: str) -> bool:
        return bool(globs.matching(self._known, (tag, tag.partition(":")[0])))

    def correction(self, tag: str) -> str:
        """The tag that was probably meant; empty if `tag` is right, or like no known tag."""
        stem, colon, rest = tag.partition(":")
        if (
            len(tag) > _MAX_TAG
            or {tag, stem} & {*self.literals}
            or globs.matching(self._own, [tag])
        ):
            return ""
        # Before `knows`: `requires-gpu-nvida` matches a glob, yet has lost its vendor.
        for literal in self.literals:
            if _is_typo(stem, literal):
                return literal + colon + rest
        if self.knows(tag):
            return ""
        words = _SEPARATOR.split(stem)
        for known in self._stems:
            length = len(_SEPARATOR.split(known))
            if _is_typo("-".join(words[:length]), known):
                joint = "_" if "_" in known else "-"
                return joint.join([known, *words[length:]]) + colon + rest
        return ""


def _is_typo(typed: str, meant: str) -> bool:
    """Whether two tags differ only in case, separators and one typo in one word."""
    ours, theirs = (_SEPARATOR.split(tag.strip().lower()) for tag in (typed, meant))
    if "".join(ours) == "".join(theirs):
        return True
    if len(ours) != len(theirs):
        return False
    differing = [(a, b) for a, b in zip(ours, theirs, strict=True) if a != b]
    return len(differing) == 1 and _is_word_typo(*differing[0], alone=len(ours) == 1)


def _is_word_typo(typed: str, meant: str, alone: bool) -> bool:
    if re.sub(r"\d", "", typed) == re.sub(r"\d", "", meant):
        return False  # sm80 and sm90, or gpu and gpu2.
    pairs = range(len(meant) - 1)
    if any(typed == meant[:i] + meant[i + 1] + meant[i] + meant[i + 2 :] for i in pairs):
        return True
    if any(typed == meant[: i + 1] + meant[i:] for i in range(len(meant))):
        return True  # A doubled letter.
    # One letter turns a short word into another real one: gpu and tpu, local and locale.
    if len(meant) < _SHORT_WORD + alone:
        return typed == meant + "s" or (
            not alone and len(meant) > 2 and typed in _less_one_letter(meant)
        )
    if len(typed) == len(meant):
        return sum(a != b for a, b in zip(typed, meant, strict=True)) == 1
    return typed in _less_one_letter(meant) or meant in _less_one_letter(typed)


def _less_one_letter(word: str) -> set[str]:
    return {word[:i] + word[i + 1 :] for i in range(len(word))}
