"""Answers ``fetch`` and ``repair``: a page of each wanted set, or what it would take."""

import sqlalchemy as sa

from networking_fastsg.model import calls
from networking_fastsg.model.calls import Outline, Page, ReadReply, ReadRequest
from networking_fastsg.model.scope_views import is_view
from networking_fastsg.model.sets import SetKind, kind_of
from networking_fastsg.server.db.sets import hosts, sets
from networking_fastsg.server.entries import scope_views, sources, store
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.hosts.subscriptions import Caller
from networking_fastsg.server.publishing import backfill, views

# The host asks again for a set that needs more, and gives its other projects a turn in between.
_PASSES_PER_CALL = 4


def answer(host: str, request: ReadRequest) -> ReadReply:
    caller = Caller(host, request.epoch, request.revision)
    wanted = dict(list(request.wanted.items())[: calls.SETS_PER_READ])
    starting = [name for name, after in wanted.items() if not after]
    with store.transaction() as db:
        # A host asks for a large set many times while it is filled in, and knows its size by then.
        is_sized = request.bulk and len(wanted) == 1
        outlines = {} if is_sized else _outlines(db, starting)
        may_be_rewound = caller.disagrees_with(*store.read_state(db))
    begun = starting if is_sized else _choose(outlines, request.bulk)
    if begun or may_be_rewound:
        subscriptions.follow(caller, begun)
    failed: set[str] = set()
    for filler, of_views in ((views, True), (backfill, False)):
        if names := [name for name in begun if is_view(name) == of_views]:
            failed |= filler.fill_in(names, _PASSES_PER_CALL)
    with store.transaction() as db:
        epoch, revision = store.read_state(db)
        previous = db.scalar(sa.select(hosts.c.sent_revision).where(hosts.c.host == host)) or 0
        going_on = {name: after for name, after in wanted.items() if after}
        pages = _pages(db, dict.fromkeys(begun, "") | going_on)
        # The host starts such a set over.
        outlines |= _outlines(db, list(going_on.keys() - pages.keys()))
    rest = {name: it for name, it in outlines.items() if not (name in pages and pages[name].last)}
    return ReadReply(epoch, revision, pages, rest, tuple(sorted(failed)), previous)


def _outlines(db: sa.Connection, names: list[str]) -> dict[str, Outline]:
    sizes, providers = sources.sizes(db, names), sources.provider_sets(db, names)
    providers.update(name for name in names if kind_of(name) is SetKind.SCOPES)
    return {name: Outline(sizes[name].entries, name in providers) for name in names}


def _choose(outlines: dict[str, Outline], bulk: bool) -> list[str]:
    """Chooses provider groups first, then in the host's order. A large set goes only alone."""
    chosen: list[str] = []
    room = calls.SMALL_SET
    for name in sorted(outlines, key=lambda name: not outlines[name].provider):
        if outlines[name].size <= room or (bulk and not chosen):
            chosen.append(name)
            room -= outlines[name].size
    return chosen


def _pages(db: sa.Connection, cursors: dict[str, str]) -> dict[str, Page]:
    ready = sa.select(sets.c.name, sets.c.digest).where(sets.c.name.in_(cursors), sets.c.ready)
    digests = dict(db.execute(ready).all()) if cursors else {}
    pages, room = {}, calls.ENTRIES_PER_REPLY
    for name, after in cursors.items():
        if name in digests and room:
            if is_view(name):
                entries = [it for it in scope_views.entries_of(db, name) if it > after]
            else:
                entries = store.page(db, name, after, room + 1)
            pages[name] = Page(entries[:room], int(digests[name], 16), len(entries) <= room)
            room -= len(pages[name].entries)
    return pages
