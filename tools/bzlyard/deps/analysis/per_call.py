"""Phase 2: checks each call of one package against the index, for missing and unused deps."""

import contextlib
import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

from bzlyard.base.files import decode
from bzlyard.base.findings import split_location
from bzlyard.deps.analysis.calls import BuildFile, Call, LabelSpelling, WrittenDep
from bzlyard.deps.analysis.index import Match, ProviderIndex
from bzlyard.deps.analysis.lookup import Resolved, look_up
from bzlyard.deps.languages.interface import CallFacts, Language, LanguageContext
from bzlyard.deps.languages.registry import LANGUAGES
from bzlyard.deps.model import IF_REACHED, OPTIONAL, Attrs, CallResult, MissingDep, UnusedDep, Use
from bzlyard.deps.sources import Expander, are_exclusive, items_of, strings
from bzlyard.graph.label import Label, name_of, repo_of, resolve
from bzlyard.graph.model import Package, Target

ANY_ABSENT = "@"
"""Among a target's transitive uses: some absent target, with no telling which."""

# A copy of an outside library has the headers of its original, and of that one's forks.
_VENDORED = re.compile(r"(?:^|/)(?:third[_-]?party|3rd[_-]?party|vendor(?:ed)?)/")
_OPT_OUT_TAGS = frozenset(("nofixdeps", "no-dwyu", "dwyu:skip"))
_STRING = re.compile(r"""["']([^"'\s]+)["']""")
_LOCATION = re.compile(r"\$\((?:location|execpath|rootpath|rlocationpath)s? +([^\s)]+)")
_CHECKED_BY = {kind: language for language in LANGUAGES.values() for kind in language.checked}


class PackageChecker:
    """Checks the calls of a package. `keys` collects every key that was looked up."""

    def __init__(self, package: Package, index: ProviderIndex, context: LanguageContext) -> None:
        self.package, self.index, self.context = package, index, context
        self.keys: set[str] = set()
        self.uncached_context = context._replace(expander=Expander(context.expander.graph))
        """Tracks apart the targets that only a `not_cacheable` result reads."""
        self._written_names: dict[tuple[Label, str], set[str]] = {}
        self._made: dict[int, list[Target]] = defaultdict(list)
        places: dict[tuple[int, str], None] = {}
        for target in package.targets:
            self._made[line := split_location(target.location)[1]].append(target)
            if language := _CHECKED_BY.get(target.kind):
                places[line, language.name] = None
        self._places = list(places)
        self._checkers: dict[tuple[int, str], _CallChecker] = {}

    def results(self, reusable: Mapping[int, CallResult]) -> list[CallResult]:
        """Checks every call but those whose key is in `reusable`."""
        results = []
        for line, language in self._places:
            key = self._key(line, language)
            result = reusable.get(key) or self._checker(line, language).result()
            result.line, result.key = line, key
            results.append(result)
        self._checkers.clear()  # They point back here, and a cycle would keep the graph alive.
        return results

    def results_for(self, labels: Collection[Label]) -> list[CallResult]:
        """Checks only the calls that make one of these targets."""
        return [
            self._checker(line, language).result()
            for line, language in self._places
            if any(target.label in labels for target in self._made[line])
        ]

    @cached_property
    def needed_by_any_call(self) -> set[Label]:
        """The dependencies that some call of the package uses, or may use."""
        checkers = (self._checker(line, language) for line, language in self._places)
        return set().union(*(c.declared if c.incomplete_reason else c.wanted for c in checkers))

    @cached_property
    def build_file(self) -> BuildFile:
        path = self.package.build_file
        spelling = LabelSpelling(self.package.name, self.context.expander.graph.externals)
        return BuildFile(path, self.context.reader.text(path), sorted(self._made), spelling)

    def unprovided_names(self, label: Label, language: Language) -> set[str]:
        """The base names of the files that a target's call lists, and that it does not provide.

        Under one profile, `hdrs = if_rocm_is_configured(["a.h"])` is an empty list.
        """
        if (label, language.name) in self._written_names:
            return self._written_names[label, language.name]
        target = self.uncached_context.expander.target(label)
        provided = self.index.provides.get(label)
        if target is None or provided is None:
            return set()
        call = self.context.reader.call_text(target.location)
        texts = [text for text in _STRING.findall(call) if "." in text]
        names = {language.key_name(re.split("[:/]", text)[-1]) for text in texts}
        names -= {key.rpartition("/")[2] for key in (*provided.files, *provided.private)}
        self._written_names[label, language.name] = names
        return names

    def _checker(self, line: int, language: str) -> "_CallChecker":
        if (line, language) not in self._checkers:
            checker = _CallChecker(self, line, LANGUAGES[language], self._made[line])
            self._checkers[line, language] = checker
        return self._checkers[line, language]

    def _key(self, line: int, language: str) -> int:
        excerpt = self.build_file.excerpt(line)
        hashed = hashlib.sha1(f"{language} {excerpt}".encode(), usedforsecurity=False)
        for target in self._made[line]:
            hashed.update(f"{target.label} {target.kind} {target.uncertain}".encode())
            hashed.update(target.encoded_attrs)
        return int.from_bytes(hashed.digest()[:7])


class _Direct:
    """What the direct dependencies of a target stand for. Only an unsatisfied use asks."""

    def __init__(
        self, label: Label, deps: set[Label], package: PackageChecker, language: Language
    ) -> None:
        index = package.index
        behind = dict.fromkeys(each for dep in sorted(deps) for each in index.behind(dep))
        self.absent = index.absent.intersection(behind)
        self.opaque = tuple(k for k in behind if k in index.provides and index.provides[k].opaque)
        self.has_unknown = any(k not in index.provides and k not in self.absent for k in behind)
        self._labels, self._package, self._language = (label, *behind), package, language

    @cached_property
    def unprovided_names(self) -> set[str]:
        names = (self._package.unprovided_names(label, self._language) for label in self._labels)
        return set().union(*names)


class _CallChecker:
    """Checks the targets that one call makes in one language."""

    def __init__(
        self, package: PackageChecker, line: int, language: Language, made: list[Target]
    ) -> None:
        self._package, self._index = package, package.index
        self._language, self._made = language, made
        self._targets = [target for target in made if target.kind in language.checked]
        self._result = CallResult(line, [target.label for target in self._targets], language.name)
        self.declared: set[Label] = set()
        self.wanted: set[Label] = set()
        """The declared dependencies that some target uses."""
        self.incomplete_reason = ""
        self._missing: dict[object, MissingDep] = {}
        self._doubts: dict[str, dict[str, str]] = defaultdict(dict)
        """By reason, the location of each subject that is withheld."""
        self._paths: dict[str, None] = {}
        self._unknown_texts: set[str] = set()
        self._unsatisfied_names: set[str] = set()
        self._skip_reason = ""
        if any(target.uncertain for target in made):
            self._skip_reason = "uncertain-target"
        elif any(_OPT_OUT_TAGS.intersection(target.tags) for target in self._targets):
            self._skip_reason = "opted-out"
        self._check_targets()

    def result(self) -> CallResult:
        result = self._result
        result.paths = list(self._paths)
        # An unreadable file is not among the paths.
        result.not_cacheable = bool(self.incomplete_reason)
        if self._skip_reason:
            result.unchecked[self._skip_reason] = 1
            return result
        result.missing = [each for each in self._missing.values() if self._can_call_fix(each)]
        result.unused = list(self._unused())
        if absent := len(self.declared & self._index.absent):
            result.unchecked["absent-dep"] = absent
        for reason, subjects in self._doubts.items():
            result.unchecked[reason] = len(subjects)
            if reason != "unknown-import":
                result.withheld += [(reason, at, subject) for subject, at in subjects.items()]
        if result.missing or result.unused or result.withheld:
            result.not_cacheable = True
            result.name = self._call.name if self._call else ""
        return result

    @cached_property
    def _call(self) -> Call | None:
        return self._package.build_file.call(self._result.line)

    def _check_targets(self) -> None:
        """A macro's targets often share their sources, which are then looked up once."""
        language, package = self._language, self._package
        inputs: list[object] = []
        deps: list[object] = []
        resolved = None
        for target in self._targets:
            attrs = target.attrs
            before, inputs = inputs, [target.kind, *map(attrs.get, language.usage_inputs)]
            had, deps = deps, [*map(attrs.get, language.attributes)]
            if resolved is None or inputs != before or (resolved.usage.reads_deps and deps != had):
                usage = language.usage(target, attrs, package.context)
                resolved = look_up(usage, self._index.table(language.name), package.keys)
                guesses = self._guess_absent(resolved.unknown)
                self._paths.update(dict.fromkeys(usage.paths))
                self.incomplete_reason = self.incomplete_reason or usage.incomplete_reason
            self._check_target(target, attrs, resolved, guesses)

    def _check_target(
        self, target: Target, attrs: Attrs, resolved: Resolved, guesses: set[frozenset[Label]]
    ) -> None:
        usage, index = resolved.usage, self._index
        direct = _labels(attrs, self._language.attributes)
        self.declared |= direct
        # A target with no sources only bundles its dependencies.
        if usage.is_bundle or not (usage.paths or usage.incomplete_reason) or self._skip_reason:
            self.wanted |= direct
        self.wanted |= index.among(direct, resolved.used)
        self.wanted.update(usage.kept)
        if b"$" in target.encoded_attrs:
            self.wanted.update(_located(target, self._package.context))
        transitive: set[Label] = set()
        held = {self._language.attributes: direct}
        behind = None
        for use, satisfiers, match in resolved.external:
            if (deps := held.get(use.attributes)) is None:
                deps = held[use.attributes] = _labels(attrs, use.attributes)
            if not (deps.isdisjoint(satisfiers) or use.branch or match.is_searched):
                continue
            transitive.update(match.through)
            having = index.among(deps, satisfiers)
            if having and not (use.branch and _are_in_other_branches(having, use, attrs)):
                if match.is_searched and having.isdisjoint(match.spellers):
                    transitive.update(match.spellers)
            elif not use.text or self._skip_reason or (use.system and use.demand == OPTIONAL):
                transitive |= match.holders
            else:
                behind = behind or _Direct(target.label, direct, self._package, self._language)
                if not self._add_missing(target, attrs, behind, use, match):
                    transitive |= match.holders
        # What no known target provides may come from an absent one, and through any dependency.
        absent = direct & index.absent
        for likely in guesses:
            if likely.isdisjoint(absent):
                transitive |= likely or (set() if absent else {ANY_ABSENT})
        if transitive:
            self._result.transitive_uses[target.label] = sorted(transitive)

    def _add_missing(
        self, target: Target, attrs: Attrs, direct: _Direct, use: Use, match: Match
    ) -> bool:
        """Records an unsatisfied use, or why it is withheld. Returns whether it may be reported."""
        self._unsatisfied_names.add(use.keys[-1].rpartition("/")[2])
        location = f"{use.path}:{use.line}"
        if reason := self._reason_not_to_ask(attrs, direct, use, match):
            self._doubts[reason].setdefault(use.text, location)
            return False
        is_doubtful = self._may_be_elsewhere(use, match, direct)
        providers = tuple(sorted(match.providers))
        missing = MissingDep(
            use.text,
            location,
            providers,
            tuple(match.providers[label] for label in providers),
            IF_REACHED if is_doubtful else use.demand,
            use.attributes[0],
            use.branch,
            self._wrappers.get(use.path, ""),
            match.through,
            direct.opaque,
            [],
        )
        same = providers, missing.demand, missing.attribute, missing.branch, missing.wrapper
        targets = self._missing.setdefault(same, missing).targets
        if targets[-1:] != [target.label]:
            targets.append(target.label)
        return True

    def _reason_not_to_ask(self, attrs: Attrs, direct: _Direct, use: Use, match: Match) -> str:
        """Why an unsatisfied use is withheld: a key of `REASONS`, or empty."""
        index, language, provides = self._index, self._language, self._index.provides
        defaults, absent = self._package.package.defaults, direct.absent
        if language.allows_indirect(CallFacts(attrs, defaults, self._is_written_false)):
            return "opted-out"
        if use.demand == OPTIONAL or use.keys[-1].rpartition("/")[2] in direct.unprovided_names:
            return "conditional"
        if not match.providers:
            return "private"
        if direct.has_unknown or (language.opaque_provides_anything and direct.opaque):
            return "opaque-dep"
        is_installed = all(file[0] == "@" for file in match.providers.values())
        if is_installed and absent & index.guess_absent(use.package.partition("/")[0]):
            return "unknown-import"
        assumed = {repo_of(label) for label in match.providers if provides[label].is_assumed}
        return "unknown-import" if assumed.intersection(map(repo_of, absent)) else ""

    def _may_be_elsewhere(self, use: Use, match: Match, direct: _Direct) -> bool:
        """Whether the toolchain, an unknown rule or an absent dependency may be meant."""
        key, absent = use.keys[-1], direct.absent
        if not match.is_searched:
            return use.system  # A path from the top of a repository is not searched like these.
        if direct.opaque or (use.system and self._language.is_toolchain_key(key)):
            return True
        is_vendored = all(map(_VENDORED.search, match.providers.values()))
        is_likely = is_vendored or "/" not in key or absent & self._index.guess_absent(key)
        return bool(absent and is_likely)

    def _is_written_false(self, argument: str) -> bool:
        is_written = argument in self._package.build_file.excerpt(self._result.line)
        return is_written and self._call is not None and self._call.is_false(argument)

    @cached_property
    def _wrappers(self) -> dict[str | None, str]:
        """By path, the function that a source is listed in."""
        graph = self._package.context.expander.graph
        wrappers = self._call.wrappers if self._call else {}
        return {graph.checkout_path(label): function for label, function in wrappers.items()}

    def _guess_absent(self, unknown: Mapping[str, Use]) -> set[frozenset[Label]]:
        """Counts the unknown uses, and gives the absent targets that each may mean."""
        guesses: set[frozenset[Label]] = set()
        for text, use in unknown.items():
            name = use.package or text.strip('"<>')
            folder, _, last = name.rpartition("/")
            is_toolchains = use.system and not folder
            likely = frozenset() if is_toolchains else self._index.guess_absent(name)
            if likely or not use.system:
                self._doubts["unknown-import"][text] = ""
                self._unknown_texts.add(text)
                self._unsatisfied_names.add(last)
                guesses.add(likely)
        return guesses

    def _can_call_fix(self, missing: MissingDep) -> bool:
        """False where a macro brings the source itself, or leaves out what the call lists."""
        if (call := self._call) is None:
            return True
        path = split_location(missing.location)[0]
        folder = self._package.package.build_file.rpartition("/")[0]
        is_foreign = bool(self._targets[0].macro) and not path.startswith(folder)
        if is_foreign and not any(t.startswith((":", "//", "@")) for t in call.other_literals()):
            reason = "macro"
        elif any(self._is_left_out(entry, missing) for entry in self._left_out):
            reason = "conditional"
        else:
            return True
        self._doubts[reason].setdefault(missing.text, missing.location)
        for label in missing.targets:
            self._result.transitive_uses.setdefault(label, []).extend(missing.providers)
        return False

    @cached_property
    def _left_out(self) -> list[WrittenDep]:
        entries = self._call.entries if self._call else []
        return [entry for entry in entries if entry.label not in self.declared]

    def _is_left_out(self, entry: WrittenDep, missing: MissingDep) -> bool:
        """Whether a provider is listed, but in a function that leaves it out of this build."""
        if any(entry.is_for(each) and each not in self.declared for each in missing.providers):
            return True
        module = missing.files[0].removeprefix("@")
        if module != missing.files[0] and entry.label.endswith(module):
            return True
        return bool(self._index.among({entry.label}, missing.providers))

    def _unused(self) -> Iterator[UnusedDep]:
        unused = (self.declared - self.wanted) & self._index.removable(self._language.name)
        if not unused or not self._may_be_written(unused) or (call := self._call) is None:
            return
        checked = {target.label for target in self._targets}
        # A macro may hand the same list to a rule of another kind.
        others = {dep for t in self._made if t.label not in checked for dep in t.deps}
        for dep in sorted(unused - others):
            own = call.entries_for(dep)
            entries = own or call.shared_entries_for(dep)
            if not entries or any(map(call.is_kept, entries)):
                continue
            if not own and dep in self._package.needed_by_any_call:
                continue
            line = entries[0].node.lineno + call.skipped
            if reason := self._reason_to_keep(dep):
                self._doubts[reason][dep] = f"{self._package.package.build_file}:{line}"
            else:
                written = getattr(entries[0].node, "value", dep) if own else ""
                yield UnusedDep(dep, line, entries[0].argument, written)

    def _may_be_written(self, deps: set[Label]) -> bool:
        """A quick test that spares most calls of macros from being parsed."""
        build_file, line = self._package.build_file, self._result.line
        excerpt, function = build_file.excerpt(line), self._language.dep_function
        if build_file.uses_variable(line) or (function and f"{function.name}(" in excerpt):
            self._result.not_cacheable = True
            return True
        names = {name_of(dep) for dep in deps}
        texts = _STRING.findall(excerpt)
        near = [t for t in texts if t.rpartition(":" if ":" in t else "/")[2].lstrip("@") in names]
        return any(build_file.spelling.read(text) in deps for text in near)

    def _reason_to_keep(self, dep: Label) -> str:
        """Why an unused dependency is withheld: a key of `REASONS`, or empty."""
        context, language = self._package.uncached_context, self._language
        if self.incomplete_reason or self._lists_unread_source:
            return self.incomplete_reason or "unread-source"
        behind = self._index.behind(dep)
        files = {key for each in behind for key in context.provides[each].files}
        if self._unknown_texts and any(key[0] == "@" for key in files):
            return "unknown-import"  # An installed package's modules need not be named after it.
        # Another build system may find the file under a longer path, such as `third_party/...`.
        unknown = (text.strip('"<>').split("/") for text in self._unknown_texts)
        if any(
            "/".join(parts[cut:]) in files for parts in unknown for cut in range(len(parts) - 1)
        ):
            return "unknown-import"
        if self._unsatisfied_names and any(
            self._unsatisfied_names & self._package.unprovided_names(k, language) for k in behind
        ):
            return "conditional"
        paths = list(self._paths)
        if any(language.is_needed_unnamed(each, paths, context) for each in {dep, *behind}):
            return "link-time"
        return ""

    @cached_property
    def _lists_unread_source(self) -> bool:
        """A function such as `if_rocm_is_configured` may drop sources under this profile."""
        context, call = self._package.uncached_context, self._call
        for text in call.other_literals() if call else ():
            if call and text.endswith(self._language.endings):
                label = call.spelling.read(text)
                path = context.expander.graph.checkout_path(label) if label else None
                if path and path not in self._paths and context.reader.text(path):
                    return True
        return False


def _labels(attrs: Attrs, names: Iterable[str]) -> set[Label]:
    labels: set[Label] = set()
    for name in names:
        if name in attrs:
            labels.update(strings(attrs[name]))
    return labels


def _located(target: Target, context: LanguageContext) -> Iterator[Label]:
    """The labels in `$(location ...)` and its kin, which Bazel expands only for a dependency."""
    for text in _LOCATION.findall(decode(target.encoded_attrs)):
        with contextlib.suppress(ValueError):
            yield resolve(text, target.package, context.expander.graph.externals.names)


def _are_in_other_branches(deps: set[Label], use: Use, attrs: Attrs) -> bool:
    """Whether the dependencies all stand in branches that are never taken with the use's."""
    places = (b for name in use.attributes for dep, b in items_of(attrs.get(name)) if dep in deps)
    return all(are_exclusive(use.branch, branch) for branch in places)
