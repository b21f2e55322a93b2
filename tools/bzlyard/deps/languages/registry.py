"""The languages that are linted. No other module of the core names one."""

from bzlyard.deps.languages import cpp, proto, python

LANGUAGES = {each.name: each for each in (cpp.LANGUAGE, python.LANGUAGE, proto.LANGUAGE)}
LANGUAGE_OF_KIND = {
    kind: language
    for language in LANGUAGES.values()
    for kind in (*language.provides, *language.checked)
}
PROGRAM_KINDS = frozenset(kind for language in LANGUAGES.values() for kind in language.programs)
