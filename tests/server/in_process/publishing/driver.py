"""The server's publishing, driven by hand on the in-process database."""

import itertools
import json

import sqlalchemy as sa

from networking_fastsg.model.calls import CheckRequest, ReadRequest
from networking_fastsg.model.encoding import encode
from networking_fastsg.model.sets import SetKind, digest
from networking_fastsg.server.compat import models
from networking_fastsg.server.entries import store
from networking_fastsg.server.rpc import check_call, fetch_call

MEBIBYTE = 1 << 20


def size_on_wire(message):
    """oslo.messaging encodes a message twice."""
    return len(json.dumps({"oslo.message": json.dumps(encode(message))}))


def sets_of(group):
    return SetKind.RULES.of(group["id"]), SetKind.MEMBERS.of(group["id"])


class Follower:
    """A host that keeps its sets by fetching them, and then by the updates that it is given."""

    def __init__(self, host, *names):
        self.host, self.epoch, self.revision = host, "", 0
        self.sets, self.replies = {}, []
        for name in names:
            self.fetch(name)

    def read(self, wanted, bulk=True):
        reply = fetch_call.answer(self.host, ReadRequest(self.epoch, self.revision, wanted, bulk))
        self.epoch, self.revision = reply.epoch, reply.revision
        self.replies.append(reply)
        return reply

    def fetch(self, name):
        """False if the set cannot be published."""
        entries = []
        for _ in range(1_000):
            reply = self.read({name: entries[-1] if entries else ""})
            if reply.failed:
                return False
            if page := reply.pages.get(name):
                entries += page.entries
                if page.last:
                    assert (digest(entries), len(set(entries))) == (page.digest, len(entries))
                    self.sets[name] = set(entries)
                    return True
        raise AssertionError(f"{name} never came whole")

    def take(self, outcomes):
        for update in filter(None, (outcome.updates.get(self.host) for outcome in outcomes)):
            for name in update.deltas.keys() & self.sets.keys():
                delta = update.deltas[name]
                self.sets[name] = self.sets[name].difference(delta.removed).union(delta.added)
                assert digest(self.sets[name]) == delta.digest

    def request(self, **fields):
        held = {name: digest(entries) for name, entries in self.sets.items()}
        return CheckRequest(self.epoch, self.revision, held, **fields)

    def check(self, **fields):
        reply = check_call.answer(self.host, self.request(**fields))
        self.revision = reply.revision
        return reply


def addresses(count, start=0):
    """As long as they come."""
    numbers = itertools.islice(itertools.count(0x1000_1000), start, start + count)
    return [f"2001:db81:1111:1111:1111:1111:{n >> 16:x}:{n & 0xFFFF:x}/128" for n in numbers]


def load_addresses(address_group, cidrs):
    """Past the capture, as if they had been there for long."""
    rows = [{"address_group_id": address_group["id"], "address": cidr} for cidr in cidrs]
    with store.transaction() as db:
        db.execute(sa.insert(models.AddressAssociation.__table__), rows)
    return SetKind.ADDRESSES.of(address_group["id"])
