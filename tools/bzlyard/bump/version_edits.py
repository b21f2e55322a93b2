"""The first step of an update's edits: the new versions, before any hash or patch."""

from bzlyard.base.errors import UserError
from bzlyard.bump.model import Update
from bzlyard.pins.editing import Draft
from bzlyard.pins.kinds import kind_of
from bzlyard.pins.model import Pin
from bzlyard.pins.spelling import mentions, spellings
from bzlyard.pins.versions import upstream_version


def with_versions(start: Draft, update: Update) -> Draft:
    """Raises UserError if no edit of literals gives each pin its new version."""
    moves = [(start.counterpart(pin), new) for pin, new in update.moves]
    moves = [(pin, new) for pin, new in moves if {pin.version, pin.overridden} - {new, ""}]
    comments: dict[str, str] = {}
    for old, new in (*update.releases.items(), *((pin.version, new) for pin, new in moves)):
        # A comment names upstream's release, unless it spells out the registry's edition.
        table = spellings(old, new if upstream_version(old) != old else upstream_version(new))
        comments |= {was: now for was, now in table.items() if not was.endswith("/")}
    respellings = [kind_of(pin).respell(pin, new) for pin, new in moves]
    draft = start.respelled([each for each in respellings if each], comments)
    for pin, new in moves:
        draft = draft.with_files(kind_of(pin).rewrite(pin, new, draft.sources))
    if errors := draft.pins.errors[len(start.pins.errors) :]:
        fresh = next((e for e in draft.pins.errors if e not in start.pins.errors), errors[0])
        raise UserError(f"with the new version this fails: {fresh.message}", fresh.location)
    for pin, new in moves:
        now = draft.counterpart(pin)
        attrs = (
            draft.pins.externals.declared[now.declarations[-1]].attrs if now.declarations else {}
        )
        if why := kind_of(pin).why_invalid(attrs, new):
            raise UserError(f"{pin.name} {why}", pin.location)
        urls = now.urls if kind_of(pin).is_download else ()
        stale = [url for url in urls if url in pin.urls and mentions(url, pin.version)]
        if stale or not (now.version == new or mentions(" ".join(urls), new)):
            raise UserError(
                f"no edit of a literal takes {pin.name} from {pin.version} to {new}; "
                "its version is computed, or set outside this checkout; edit it by hand",
                pin.location,
            )
    return draft


def moved_pins(before: Draft, after: Draft) -> list[tuple[Pin, Pin]]:
    """Each pin whose source differs between two drafts, as it is in both."""
    steps = [(pin, after.counterpart(pin)) for pin in before.pins.pins]
    return [(old, new) for old, new in steps if _source(old) != _source(new)]


def _source(pin: Pin) -> object:
    return pin.version, pin.urls, pin.strip_prefix
