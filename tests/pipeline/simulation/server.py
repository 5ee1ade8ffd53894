"""A plain server for one host, with the answers of the real one and none of its tables."""

import collections

from networking_fastsg.model import calls
from networking_fastsg.model.calls import (
    CheckReply,
    CheckRequest,
    Outline,
    Page,
    ReadReply,
    ReadRequest,
    WatchReply,
    WatchRequest,
)
from networking_fastsg.model.encoding import decode, encode
from networking_fastsg.model.messages import Delta, Update
from networking_fastsg.model.rules import provider_entry
from networking_fastsg.model.scope_views import (
    CLOUD,
    CLOUD_VIEW,
    by_label,
    is_view,
    view_of_host,
    watched_entry,
)
from networking_fastsg.model.scopes import SCOPE_SETS
from networking_fastsg.model.sets import digest, id_of

OWN_VIEW = view_of_host("")
VIEWS = {CLOUD_VIEW, OWN_VIEW}


class Server:
    def __init__(self):
        self.sets = collections.defaultdict(frozenset)
        self.epoch, self.revision, self.sent = "first", 1, 0
        # The revision at which each set was last asked for, and that which last changed it.
        self.followed, self.changed = {}, collections.Counter()
        # Sets that count as large and come in pages of this many, and sets that cannot be had.
        self.large, self.page_size, self.broken = set(), calls.ENTRIES_PER_REPLY, set()
        self.history = {}
        self._remember()

    def _remember(self):
        self.history[self.epoch, self.revision] = dict(self.sets)

    @property
    def watched(self):
        return {it.split()[0] for it in self.sets[OWN_VIEW]}

    def _views(self, new_sets, watched):
        scopes = {name: new_sets.get(name, self.sets[name]) for name in SCOPE_SETS}
        index = by_label((name, it) for name, entries in scopes.items() for it in sorted(entries))
        own = [it for label in watched for it in (watched_entry(label), *index.get(label, ()))]
        return {CLOUD_VIEW: index.get(CLOUD, ()), OWN_VIEW: own}

    def change(self, new_sets, watched=None):
        """Returns the host's update, if it follows any set that changed."""
        new_sets = new_sets | self._views(new_sets, self.watched if watched is None else watched)
        new_sets = {n: frozenset(new) for n, new in new_sets.items() if set(new) != self.sets[n]}
        deltas = {
            name: Delta(new - self.sets[name], self.sets[name] - new, digest(new))
            for name, new in new_sets.items()
            if name in self.followed
        }
        self.sets.update(new_sets)
        self.revision += 1
        for name in new_sets:
            self.changed[name] = self.revision
        self._remember()
        if not deltas:
            return None
        update = Update(self.epoch, self.revision, self.sent, deltas)
        self.sent = self.revision
        return decode(Update, encode(update))

    def rewind(self, to):
        self.sets = collections.defaultdict(frozenset, self.history[to])
        self.epoch, self.revision = f"{self.epoch}+", to[1]
        self.sent = self.revision
        self.changed.clear()
        self.followed = dict.fromkeys(self.followed, 0)
        self._remember()

    def forget_host(self):
        self.followed = {}
        self.change({}, watched=())
        self.sent = self.revision

    def answer(self, request):
        request = decode(type(request), encode(request))
        methods = {CheckRequest: self._check, ReadRequest: self._read, WatchRequest: self._watch}
        reply = methods[type(request)](request)
        return decode(type(reply), encode(reply))

    def _follow(self, names):
        if names:
            self.change({})
            self.followed.update(dict.fromkeys(names, self.revision))

    def _check(self, request):
        self.followed = {
            name: since
            for name, since in self.followed.items()
            if name in request.names or not request.covers(name) or since > request.revision
        }
        self._follow(request.held.keys() - self.followed.keys())
        differing = {
            n: self.changed[n] for n, d in request.held.items() if digest(self.sets[n]) != d
        }
        return CheckReply(self.epoch, self.revision, differing)

    def _watch(self, request):
        update = None
        if OWN_VIEW in self.followed:
            update = self.change({}, self.watched.difference(request.end).union(request.begin))
        return WatchReply(self.epoch, self.revision, [update] if update else [])

    def _read(self, request: ReadRequest):
        pages, outlines = {}, {}
        for name, after in request.wanted.items():
            entries = self.sets[name]
            size = len(entries) + calls.SMALL_SET + 1 if name in self.large else len(entries)
            if name not in self.broken and (request.bulk or size <= calls.SMALL_SET):
                self._follow([] if after else [name])
                rest = sorted(entry for entry in entries if entry > after)
                most = self.page_size if name in self.large else calls.ENTRIES_PER_REPLY
                pages[name] = Page(rest[:most], digest(entries), len(rest) <= most)
            if not (name in pages and (after or pages[name].last)):
                is_provider = is_view(name) or provider_entry(id_of(name)) in entries
                outlines[name] = Outline(size, is_provider)
        failed = tuple(self.broken.intersection(request.wanted))
        return ReadReply(self.epoch, self.revision, pages, outlines, failed, self.sent)
