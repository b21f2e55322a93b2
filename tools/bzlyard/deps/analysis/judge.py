"""Holds each call of one package against the index: what is unsatisfied, and what is unused."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice, takewhile

from bzlyard.base.findings import split_location
from bzlyard.deps.analysis.calls import BuildFile, Call, Entry, Spelling
from bzlyard.deps.analysis.index import LANGUAGES, Index, Match
from bzlyard.deps.analysis.lookup import Resolved, look_up, may_be_elsewhere
from bzlyard.deps.analysis.sources import Expander, items_of, strings
from bzlyard.deps.languages.interface import Context, Language
from bzlyard.deps.model import IF_REACHED, OPTIONAL, Attrs, Need, Site, Spare, Use
from bzlyard.graph.label import Label, name_of
from bzlyard.graph.model import Package, Target

ANY_ABSENT = "@"
"""Among what a target leans on: some absent target, with no telling which."""

_OPT_OUT_TAGS = frozenset(("nofixdeps", "no-dwyu", "dwyu:skip"))
_STRING = re.compile(r"""["']([^"'\s]+)["']""")


class Judge:
    """`keys` collects every key that was looked up."""

    def __init__(self, package: Package, index: Index, context: Context) -> None:
        self.package, self.index, self.context = package, index, context
        self.keys: set[str] = set()
        self._lines: dict[str, list[str]] = {}
        self.aside = context._replace(expander=Expander(context.expander.graph))
        """For the closer look that only an entangled call gets."""
        self._calls: dict[int, list[Target]] = defaultdict(list)
        for target in package.targets:
            self._calls[split_location(target.location)[1]].append(target)
        self._places = [
            (line, language)
            for line, targets in self._calls.items()
            for language in LANGUAGES.values()
            if not language.checked.isdisjoint([target.kind for target in targets])
        ]
        self._verdicts: dict[tuple[int, str], _Verdict] = {}

    def sites(self, earlier: Mapping[int, Site]) -> list[Site]:
        """`earlier` has, by their `key`, the verdicts that hold if their calls are unchanged."""
        sites = []
        for line, language in self._places:
            key = self._key(line, language)
            site = earlier.get(key) or self._verdict(line, language).conclude()
            site.line, site.key = line, key
            sites.append(site)
        self._verdicts.clear()  # They point back here, and a cycle would keep the graph alive.
        return sites

    def verdicts(self) -> Iterator["_Verdict"]:
        return (self._verdict(line, language) for line, language in self._places)

    def _verdict(self, line: int, language: Language) -> "_Verdict":
        if (line, language.name) not in self._verdicts:
            self._verdicts[line, language.name] = _Verdict(self, line, language, self._calls[line])
        return self._verdicts[line, language.name]

    def _key(self, line: int, language: Language) -> int:
        """A digest of the call and of what it made, but not of its place in the file."""
        excerpt = self.build_file.excerpt(line)
        hashed = hashlib.sha1(f"{language.name} {excerpt}".encode(), usedforsecurity=False)
        for target in self._calls[line]:
            hashed.update(f"{target.label} {target.kind} {target.uncertain}".encode())
            hashed.update(target.encoded_attrs)
        return int.from_bytes(hashed.digest()[:7])

    @cached_property
    def build_file(self) -> BuildFile:
        path = self.package.build_file
        spelling = Spelling(self.package.name, self.context.expander.graph.externals)
        return BuildFile(path, self.context.reader.text(path), sorted(self._calls), spelling)

    def has_dropped(self, label: Label, names: set[str]) -> bool:
        """Whether the call of a target names a file, by its base name, that it does not offer.

        Under one profile, `hdrs = if_rocm_is_configured(["a.h"])` is an empty list.
        """
        target, offer = self.aside.expander.target(label), self.index.offers.get(label)
        if target is None or offer is None:
            return False
        path, line = split_location(target.location)
        if path not in self._lines:
            self._lines[path] = self.context.reader.text(path).split("\n")
        rest = islice(self._lines[path], line, None)
        inside = takewhile(lambda text: text[:1] in " \t#", rest)
        call = " ".join([*self._lines[path][line - 1 : line], *inside])
        texts = [text for text in _STRING.findall(call) if "." in text]
        written = {re.split("[:/]", text)[-1].removesuffix(".py") for text in texts}
        offered = {key.rpartition("/")[2] for key in (*offer.files, *offer.private)}
        return not names.isdisjoint(written - offered)


class _Verdict:
    """The work on the targets that one call makes in one language."""

    def __init__(self, judge: Judge, line: int, language: Language, made: list[Target]) -> None:
        self._judge, self._index, self._language, self._made = judge, judge.index, language, made
        self.targets = [target for target in made if target.kind in language.checked]
        self.site = Site(line, [target.label for target in self.targets], language.name)
        self.declared: set[Label] = set()
        self.wanted: set[Label] = set()
        self._needs: dict[object, Need] = {}
        self._doubts: dict[str, dict[str, str]] = defaultdict(dict)
        self._paths: dict[str, None] = {}
        self._blind = ""
        self._has_unknown = False
        self._skip = ""
        if any(target.uncertain for target in made):
            self._skip = "uncertain-target"
        elif any(_OPT_OUT_TAGS.intersection(target.tags) for target in self.targets):
            self._skip = "opted-out"
        self._unsatisfied: set[str] = set()
        inputs: list[object] = []
        deps: list[object] = []
        resolved = None
        for target in self.targets:
            attrs = target.attrs
            before, inputs = inputs, [target.kind, *map(attrs.get, language.inputs)]
            had, deps = deps, [*map(attrs.get, language.attributes)]
            if resolved is None or inputs != before or (resolved.usage.reads_deps and deps != had):
                usage = language.usage(target, attrs, judge.context)
                resolved = look_up(usage, judge.index.table(language.name), judge.keys)
                guesses = self._guess(resolved.unknown)
            self._examine(target, attrs, resolved, guesses)

    def conclude(self) -> Site:
        site = self.site
        site.paths = list(self._paths)
        site.is_entangled = bool(self._blind)  # An unreadable file is not among the paths.
        if self._skip:
            site.unchecked[self._skip] = 1
            return site
        site.needs = [need for need in self._needs.values() if self._is_for_the_call(need)]
        site.spares = list(self._spares())
        if absent := len(self.declared & self._index.absent):
            site.unchecked["absent-dep"] = absent
        for reason, subjects in self._doubts.items():
            site.unchecked[reason] = len(subjects)
            if reason != "unknown-import":
                site.withheld += [(reason, at, subject) for subject, at in subjects.items()]
        if site.needs or site.spares or site.withheld:
            site.is_entangled = True
            site.name = self._call.name if self._call else ""
        return site

    @cached_property
    def _call(self) -> Call | None:
        return self._judge.build_file.call(self.site.line)

    def _examine(
        self, target: Target, attrs: Attrs, resolved: Resolved, guesses: set[frozenset[Label]]
    ) -> None:
        usage = resolved.usage
        self._paths.update(dict.fromkeys(usage.paths))
        self._blind = self._blind or usage.blind
        direct = _labels(attrs, self._language.attributes)
        self.declared |= direct
        # A target with no sources only bundles its dependencies, and a shared object ships them.
        is_bundle = usage.is_bundle or not (usage.paths or usage.blind)
        if is_bundle or attrs.get("linkshared") or self._skip:
            self.wanted |= direct
        self.wanted |= direct & resolved.used
        self.wanted.update(strings(attrs.get("exports")))
        leans: set[Label] = set()
        held = {self._language.attributes: direct}
        for use, satisfiers, match in resolved.open:
            if use.attributes not in held:
                held[use.attributes] = _labels(attrs, use.attributes)
            if match.through:
                leans.update(match.through)
            having = held[use.attributes].intersection(satisfiers)
            if having and not (use.branch and _exclude(use, having, attrs)):
                if match.is_searched and having.isdisjoint(match.spellers):
                    leans.update(match.spellers)
            elif not self._add_need(target, attrs, direct, use, match):
                leans |= match.holders
        # What no known target offers may come from an absent one, and through any dependency.
        absent = direct & self._index.absent
        for likely in guesses:
            if likely.isdisjoint(absent):
                leans |= likely or (set() if absent else {ANY_ABSENT})
        if leans:
            self.site.leans[target.label] = sorted(leans)

    def _add_need(
        self, target: Target, attrs: Attrs, direct: set[Label], use: Use, match: Match
    ) -> bool:
        """Returns whether the use may lead to a finding."""
        if not use.text or self._skip or (use.system and use.demand == OPTIONAL):
            return False
        self._unsatisfied.add(name := use.keys[-1].rpartition("/")[2])
        offers = self._index.offers
        behind = [each for dep in sorted(direct) for each in self._index.behind(dep)]
        absent = self._index.absent.intersection(behind)
        unknown = [each for each in behind if each not in offers and each not in absent]
        shields = tuple(each for each in behind if each in offers and offers[each].opaque)
        is_installed = all(file[0] == "@" for file in match.providers.values())
        if self._is_lax(attrs):
            reason = "opted-out"
        elif use.demand == OPTIONAL or any(
            self._judge.has_dropped(each, {name}) for each in (target.label, *behind)
        ):
            reason = "conditional"
        elif not match.providers:
            reason = "private"
        elif unknown or (shields and self._language.opaque_offers_anything):
            reason = "opaque-dep"
        elif is_installed and absent & self._index.guess_absent(use.package.partition("/")[0]):
            reason = "unknown-import"
        else:
            demand = use.demand
            if may_be_elsewhere(use, match, absent, self._index):
                demand = IF_REACHED
            providers = tuple(sorted(match.providers))
            attribute, wrapper = use.attributes[0], self._wrapper_of(use.path)
            need = self._needs.setdefault(
                (providers, demand, attribute, use.branch, wrapper),
                Need(
                    use.text,
                    f"{use.path}:{use.line}",
                    providers,
                    tuple(match.providers[label] for label in providers),
                    demand,
                    attribute,
                    use.branch,
                    wrapper,
                    match.through,
                    shields,
                    [],
                ),
            )
            if target.label not in need.targets:
                need.targets.append(target.label)
            return True
        self._doubts[reason].setdefault(use.text, f"{use.path}:{use.line}")
        return False

    def _is_lax(self, attrs: Attrs) -> bool:
        """Whether the target says that it may use what it does not depend on directly."""
        if self._language.name == "python":
            # The macros that take this argument often drop it, so only the call has it.
            is_written = "strict_deps" in self._judge.build_file.excerpt(self.site.line)
            return is_written and self._call is not None and self._call.is_false("strict_deps")
        features = strings(attrs.get("features"))
        inherited = strings(self._judge.package.defaults.get("features"))
        return self._language.name == "cc" and (
            "-layering_check" in features
            or ("-layering_check" in inherited and "layering_check" not in features)
        )

    def _wrapper_of(self, path: str) -> str:
        wrappers = self._call.wrappers if self._call else {}
        graph = self._judge.context.expander.graph
        return next((f for label, f in wrappers.items() if graph.checkout_path(label) == path), "")

    def _guess(self, unknown: Mapping[str, Use]) -> set[frozenset[Label]]:
        """Counts the unknown uses, and gives the absent targets that each may mean."""
        guesses: set[frozenset[Label]] = set()
        for text, use in unknown.items():
            name = use.package or text.strip('"<>')
            folder, _, last = name.rpartition("/")
            is_ours = use.system and not folder
            likely = frozenset() if is_ours else self._index.guess_absent(name)
            if likely or not use.system:
                self._doubts["unknown-import"][text] = ""
                self._unsatisfied.add(last)
                guesses.add(likely)
        self._has_unknown |= bool(guesses)
        return guesses

    def _is_for_the_call(self, need: Need) -> bool:
        """False where a macro brings the source itself, or leaves out what the call lists."""
        call = self._call
        path = split_location(need.location)[0]
        folder = self._judge.package.build_file.rpartition("/")[0]
        is_foreign = bool(self.targets[0].macro) and not path.startswith(folder)
        if call is None:
            return True
        if is_foreign and not any(
            t.startswith((":", "//", "@")) for t in call.literals(of_deps=False)
        ):
            reason = "macro"
        elif any(self._is_dropped(entry, need) for entry in call.entries):
            reason = "conditional"
        else:
            return True
        self._doubts[reason].setdefault(need.text, need.location)
        for label in need.targets:
            self.site.leans.setdefault(label, []).extend(need.providers)
        return False

    def _is_dropped(self, entry: Entry, need: Need) -> bool:
        """Whether a provider is listed, but in a function that leaves it out of this build."""
        if any(entry.is_for(p) and p not in self.declared for p in need.providers):
            return True
        module = need.files[0].removeprefix("@")
        is_installed = module != need.files[0]
        return is_installed and entry.label not in self.declared and entry.label.endswith(module)

    def _spares(self) -> Iterator[Spare]:
        unused = (self.declared - self.wanted) & self._index.removable(self._language.name)
        if not unused or not self._may_be_written(unused) or (call := self._call) is None:
            return
        checked = {target.label for target in self.targets}
        # A macro may hand the same list to a rule of another kind.
        others = {dep for t in self._made if t.label not in checked for dep in t.deps}
        shared = list(call.shared_entries()) if not call.skipped else []
        for dep in sorted(unused - others):
            own = [entry for entry in call.entries if entry.is_for(dep)]
            entries = own or [entry for entry in shared if entry.is_for(dep)]
            if not entries or any(map(call.is_kept, entries)):
                continue
            if not own and any(
                dep in other.wanted or (dep in other.declared and other._blind)
                for other in self._judge.verdicts()
            ):
                continue
            line = entries[0].node.lineno + call.skipped
            if reason := self._reason_to_keep(dep, call):
                self._doubts[reason][dep] = f"{self._judge.package.build_file}:{line}"
            else:
                written = getattr(entries[0].node, "value", dep) if own else ""
                yield Spare(dep, line, entries[0].argument, written)

    def _may_be_written(self, deps: set[Label]) -> bool:
        """A quick test that spares most calls of macros from being parsed."""
        build_file = self._judge.build_file
        excerpt = build_file.excerpt(self.site.line)
        if any(name in excerpt for name in ("requirement(", *build_file.variables)):
            self.site.is_entangled = True
            return True
        names = {name_of(dep) for dep in deps}
        texts = _STRING.findall(excerpt)
        near = [t for t in texts if t.rpartition(":" if ":" in t else "/")[2].lstrip("@") in names]
        return any(build_file.spelling.read(text) in deps for text in near)

    def _reason_to_keep(self, dep: Label, call: Call) -> str:
        context = self._judge.aside
        if self._blind:
            return self._blind
        # A function such as `if_rocm_is_configured` may have dropped sources under this profile.
        named = [t for t in call.literals(of_deps=False) if t.endswith(self._language.endings)]
        for text in named:
            label = call.spelling.read(text)
            path = context.expander.graph.checkout_path(label) if label else None
            if path and path not in self._paths and context.reader.text(path):
                return "unread-source"
        behind = self._index.behind(dep)
        if self._has_unknown and any(k[0] == "@" for b in behind for k in context.offers[b].files):
            return "unknown-import"  # A distribution's modules need not be named after it.
        if self._unsatisfied and any(self._judge.has_dropped(b, self._unsatisfied) for b in behind):
            return "conditional"
        paths = list(self._paths)
        if any(self._language.is_needed_unnamed(each, paths, context) for each in behind):
            return "link-time"
        return ""


def _labels(attrs: Attrs, names: Iterable[str]) -> set[Label]:
    labels: set[Label] = set()
    for name in names:
        if name in attrs:
            labels.update(strings(attrs[name]))
    return labels


def _exclude(use: Use, deps: set[Label], attrs: Attrs) -> bool:
    """Whether the dependencies all stand in branches that are never taken with the source's."""
    places = [b for a in use.attributes for dep, b in items_of(attrs.get(a)) if dep in deps]
    return all(
        branch and use.branch[0] in branch[1:] and branch[0] in use.branch[1:] for branch in places
    )
