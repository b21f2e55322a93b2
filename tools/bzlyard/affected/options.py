"""The options of a run, from .bazelrc and its flags, and the targets and files that they name."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bzlyard.affected.revisions import Revisions, read_file
from bzlyard.affected.symbols import Symbols
from bzlyard.base.errors import UserError
from bzlyard.base.wording import listed
from bzlyard.bazel.flags import values
from bzlyard.bazel.rc import HOST_CONFIG, Option, Rc, pinned_version, read_rc
from bzlyard.graph.label import Label, resolve
from bzlyard.graph.model import Externals, Graph
from bzlyard.graph.patterns import Pattern, parse_pattern

_TEST_COMMANDS = ("startup", "common", "always", "build", "test", "coverage")
_OTHER_SYSTEMS = frozenset(("linux", "macos", "windows", "freebsd", "openbsd")) - {HOST_CONFIG}
# The value of these only looks like a label or a path.
_FILTER_FLAGS = frozenset(
    """instrumentation_filter per_file_copt host_per_file_copt test_filter deleted_packages
    output_filter test_tag_filters build_tag_filters toolchain_resolution_debug""".split()
)
# The value of these is a label even if it is one bare word.
_LABEL_FLAGS = frozenset(
    """platforms host_platform extra_toolchains extra_execution_platforms crosstool_top
    host_crosstool_top custom_malloc""".split()
)
_FILE_FLAGS = ("platform_mappings", "run_under", "workspace_status_command")
_LABEL = re.compile(
    r"(?:^|(?<=[=, ]))(?:(?:@[\w.+~@-]*)?//[^\s,=%]*|[\w./-]*:[\w][\w./+-]*(?=$|[, %]))"
)
_STARLARK_FLAG = re.compile(r"--(?:no)?((?:@|//)[^=]*|[\w./-]*:[^=]*)")


class ImplicitRoot(NamedTuple):
    """Targets that any build may use although no edge leads to them."""

    pattern: Pattern
    role: str
    flag: Label = ""
    """If given, the pattern is a bare word, which is a label only if this flag takes labels."""


class BuildOptions:
    """What `bazel test FLAGS` gets in the working tree.

    With `any_config`, the caller's flags are not known: what any config for this operating system
    names is then taken to be in use.
    """

    def __init__(
        self, root: Path, externals: Externals, flags: Sequence[str], any_config: bool = False
    ) -> None:
        self._graph = Graph(root, (), externals)
        self._flags = flags
        self._version = pinned_version(root)
        self.rc = read_rc(root, machine=True)
        self._options = self._in_use(self.rc)
        if any_config:
            self._options += [
                option
                for option in self.rc.options
                if option.command in _TEST_COMMANDS and option.config not in {"", *_OTHER_SYSTEMS}
            ]
        self.texts = [option.text for option in self._options]
        pairs = (alias.partition("=") for alias in values(self.texts, "flag_alias"))
        self._aliases = {name: label for name, _, label in pairs}

    def roots(self) -> list[ImplicitRoot]:
        """The toolchains, the platforms and the other targets that options and aspects name."""
        externals = self._graph.externals
        named = [
            (text, "is a registered toolchain or platform", "") for text in externals.registered
        ]
        for option in self._options:
            role = "is named in .bazelrc" if option.path else f"is named by {_name(option.text)}"
            named += [(text, role, flag) for text, flag in self._labels_in(option.text)]
        symbols = Symbols(self._graph, lambda path: read_file(self._graph.root, path))
        for aspect in self.aspects():
            labels = (label for label in symbols.labels(aspect) if "*" not in label)
            named += [(label, f"is used by the aspect {aspect}", "") for label in labels]
        roots = []
        for text, role, flag in dict.fromkeys(named):
            try:
                pattern = parse_pattern(text, "", externals.names)
            except UserError:
                continue
            if not pattern.negative:
                roots.append(ImplicitRoot(pattern, role, flag))
        return roots

    def aspects(self) -> list[str]:
        """`//pkg:file.bzl%name` of each aspect that is applied to every target."""
        written = (
            text.partition("%") for v in values(self.texts, "aspects") for text in v.split(",")
        )
        return [f"{label}%{name}" for file, _, name in written if (label := self._label(file))]

    def flag_targets(self) -> list[Label]:
        """The Starlark flags that are set or given an alias. Bazel stops if one does not exist."""
        named = [found[1] for found in map(_STARLARK_FLAG.match, self.texts) if found]
        named += self._aliases.values()
        return list(filter(None, map(self._label, named)))

    def values_of(self, flag: Label) -> Iterator[str]:
        """Every value that an option gives a Starlark flag, by its label or an alias."""
        for text in self.texts:
            name, equals, value = text.removeprefix("--").partition("=")
            for written, implied in ((name, "true"), (name.removeprefix("no"), "false")):
                if self._label(self._aliases.get(written, written)) == flag:
                    yield value if equals else implied
                    break

    def files(self) -> dict[str, str]:
        """The paths that options make part of every build, each with a reason."""
        return {
            as_path(word): f"{'.bazelrc' if option.path else _name(option.text)} names it"
            for option in self._options
            if (name := _name(option.text)[2:]) not in _FILTER_FLAGS
            for word in option.text.split()
            if name in _FILE_FLAGS or (option.path and ("/" in word or "." in word))
        }

    def compare(self, revisions: Revisions) -> tuple[bool, str]:
        """Whether the options in use changed; and if only others did, a note that says so."""
        if revisions.changed.keys().isdisjoint(self.rc.files):
            return False, ""
        old = read_rc(self._graph.root, revisions.old_data, machine=True)
        if self._summary(old) != self._summary(self.rc):
            return True, ""
        before, after = (
            {(o.config, o.text) for o in rc.options if o.config and o.command in _TEST_COMMANDS}
            for rc in (old, self.rc)
        )
        if configs := sorted({f"--config={config}" for config, _ in before ^ after}):
            return (
                False,
                f"the rc options of {listed(configs)} changed, but this run has none of them",
            )
        return False, ""

    def _in_use(self, rc: Rc) -> list[Option]:
        startup = rc.expand((), "startup", self._version)
        return [*startup, *rc.expand(self._flags, "test", self._version)]

    def _summary(self, rc: Rc) -> object:
        options = [(o.command == "startup", o.text, o.conditions) for o in self._in_use(rc)]
        return options, [problem.message for problem in rc.problems]

    def _labels_in(self, option: str) -> Iterator[tuple[str, Label]]:
        """What may be a label in an option, each with its `ImplicitRoot.flag`."""
        name, _, value = option[2:].partition("=")
        if not option.startswith("-"):  # An rc file may add patterns to every command.
            yield option, ""
        elif name == "aspects":  # Those of the checkout are compared symbol by symbol.
            yield from ((text, "") for text in _LABEL.findall(value) if text.startswith("@"))
        elif name not in _FILTER_FLAGS and name != "flag_alias":
            yield from ((text, "") for text in _LABEL.findall(value))
            is_starlark = name in self._aliases or _STARLARK_FLAG.match(option)
            flag = self._label(self._aliases.get(name, name)) if is_starlark else ""
            for word in value.split(",") if flag or name in _LABEL_FLAGS else ():
                if re.fullmatch(r"\w[\w./-]*", word):
                    yield from ((text, flag or "") for text in (f"//{word}", f"//:{word}"))

    def _label(self, text: str) -> Label | None:
        try:
            absolute = text if text.startswith(("//", "@")) else f"//{text}"
            return resolve(absolute, "//", self._graph.externals.names)
        except ValueError:
            return None


def as_path(word: str) -> str:
    """The path from the root in a word such as `--flag=%workspace%/tools/x.sh`."""
    return posixpath.normpath(word.rpartition("=")[2].rpartition("%workspace%/")[2])


def _name(option: str) -> str:
    return option.partition("=")[0]
