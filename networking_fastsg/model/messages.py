"""The RPC topics, and the updates that the server casts to agents."""

import collections
import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from networking_fastsg.model.encoding import AsText, Digest, Entries, SetName
from networking_fastsg.model.ids import folded

# These are the versions of the agents' interface and of the servers'.
AGENT_VERSION, SERVER_VERSION = "1.1", "1.2"
SERVER_TOPIC = "fastsg-server"
AGENT_TOPIC = "fastsg-agent"
# An update that concerns many hosts is cast once, to all agents, on this topic.
BROADCAST_TOPIC = "fastsg-broadcast"
# Each cast waits for the broker. For this many hosts, one cast goes to all hosts instead.
MANY_HOSTS = 50

# A host names this revision for a port of which it has no copy.
UNKNOWN_PORT_REVISION = -1

_RevisionKey = Annotated[int, AsText("a revision", str, int)]


def port_topic(version: str, host: str | None = None) -> str:
    """Returns the topic for one version of Neutron's Port objects, to one host or to all.

    One host's topic is a fanout too, so that its queue ends with the agent and no old port waits
    there for the next. The name is cut to fit AMQP: hosts that then share one only hear too much.
    """
    return f"fastsg-ports-{version}" + (f"-{folded(host)[:64]}" if host else "")


@dataclasses.dataclass(frozen=True)
class Delta:
    added: Entries
    removed: Entries
    # This is the digest of the whole set afterwards. It shows whether the delta follows on a copy.
    digest: Digest


@dataclasses.dataclass(frozen=True)
class Update:
    """Holds all that one revision changed in the sets that a host follows."""

    epoch: str
    revision: int
    # This is the revision of the update that this host was sent before. It is 0 if the update is a
    # broadcast that was meant for other hosts.
    previous: int
    deltas: Mapping[SetName, Delta]
    request_ids: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Broadcast(Update):
    """One message in place of the updates that one revision has for many hosts."""

    # Under each previous revision stand the keys of the hosts that were last sent that one.
    hosts_by_previous: Mapping[_RevisionKey, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, updates: Mapping[str, Update]) -> Self:
        deltas = {name: delta for it in updates.values() for name, delta in it.deltas.items()}
        keys = collections.defaultdict(list)
        for host, update in updates.items():
            keys[update.previous].append(_host_key(host))
        hosts = {previous: " ".join(its) for previous, its in keys.items()}
        first = next(iter(updates.values()))
        return cls(first.epoch, first.revision, 0, deltas, first.request_ids, hosts)

    def for_host(self, host: str) -> Update:
        """Two hosts with one key both take the larger revision. At worst that costs a check."""
        key = _host_key(host)
        listed = [previous for previous, keys in self.hosts_by_previous.items() if key in keys]
        previous = max([self.previous, *listed])
        return Update(self.epoch, self.revision, previous, self.deltas, self.request_ids)


def _host_key(host: str) -> str:
    return hashlib.blake2b(folded(host).encode(), digest_size=5).hexdigest()
