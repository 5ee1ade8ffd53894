"""A small cloud's policy as the API has it, and its verdicts, worked out without fastsg."""

import dataclasses
import ipaddress
import itertools
from typing import NamedTuple

from networking_fastsg.model import previous_release, scopes
from networking_fastsg.model.addresses import member_entry
from networking_fastsg.model.ranks import Action, Mode, Rank
from networking_fastsg.model.rules import provider_entry, rule_entry
from networking_fastsg.model.sets import SetKind
from tests.pipeline.simulation.host import some_id

PROVIDERS = [some_id(f"provider {n}") for n in range(4)]
TENANTS = [some_id(f"tenant {n}") for n in range(3)]
LISTS = [SetKind.ADDRESSES.of(some_id(f"list {n}")) for n in range(3)]
PROJECTS = {1: "a", 2: "a", 3: "b"}
# Some overlap, and two entries may have one address.
_ADDRESSES = ["10.0.0.1/32", "10.0.0.2/32", "10.0.0.0/24"]
_FILLERS = [f"10.9.0.{n}/32" for n in range(12)]


class Packet(NamedTuple):
    ofport: int
    peer: ipaddress.IPv4Address
    port: int


PACKETS = [
    Packet(*it)
    for it in itertools.product(
        PROJECTS, map(ipaddress.ip_address, ("10.0.0.1", "10.0.0.2")), (25, 80)
    )
]


@dataclasses.dataclass(frozen=True)
class Policy:
    # A group, a port number or None, and a list or None.
    rules: frozenset = frozenset()
    # A list, a source and a prefix.
    entries: frozenset = frozenset()
    ranks: dict = dataclasses.field(default_factory=dict)
    # The project that a provider group applies to; "" for all.
    scopes: dict = dataclasses.field(default_factory=dict)
    # The groups of each plugged port. None is for one without port security.
    ports: dict = dataclasses.field(default_factory=dict)

    def allows(self, packet):
        if packet.ofport not in self.ports:
            return False
        own, project = self.ports[packet.ofport], PROJECTS[packet.ofport]
        scoped = [it for it, scope in self.scopes.items() if scope in ("", project)]
        order = {it: self.ranks[it] for it in scoped if it in self.ranks}
        for group in sorted(order, key=lambda it: (order[it].place, it)):
            if order[group].mode == Mode.ENFORCE and self._matches(group, packet):
                if order[group].action == Action.PASS:
                    break
                return order[group].action == Action.ALLOW
        plain = [it for it in scoped if it not in order]
        return own is None or any(self._matches(it, packet) for it in (*own, *plain))

    def _matches(self, group, packet):
        having = {
            it for it, _, prefix in self.entries if packet.peer in ipaddress.ip_network(prefix)
        }
        ports, lists = (None, packet.port), (None, *having)
        return any((group, *it) in self.rules for it in itertools.product(ports, lists))

    def sets(self):
        sets = {SetKind.RULES.of(it): [] for it in TENANTS} | {it: [] for it in LISTS}
        sets |= {SetKind.RULES.of(it): [provider_entry(it)] for it in PROVIDERS}
        sets |= {previous_release.SCOPES: [], previous_release.RANKS: []}
        for group, port, remote in self.rules:
            rule = some_id((group, port, remote)), "egress", "IPv4", 6, port, port, None, remote
            sets[SetKind.RULES.of(group)].append(rule_entry(*rule))
        for name, source, prefix in self.entries:
            sets[name].append(member_entry(source, prefix))
        sets[previous_release.RANKS] += itertools.starmap(scopes.rank_entry, self.ranks.items())
        for group, project in self.scopes.items():
            entry = scopes.project_entry(group, project) if project else scopes.cloud_entry(group)
            sets[previous_release.RANKS if group in self.ranks else previous_release.SCOPES].append(
                entry
            )
        return sets

    def changed(self, rng):
        """By one request."""
        provider, name = rng.choice(PROVIDERS), rng.choice(LISTS)
        group = rng.choice([provider, provider, rng.choice(TENANTS)])
        rule = group, rng.choice([None, 25, 80]), rng.choice([None, name, name])
        entry = name, rng.choice("xy"), rng.choice(_ADDRESSES)
        action, mode = rng.choice([Action.DENY, *Action]), rng.choice([Mode.ENFORCE] * 3 + [*Mode])
        changes = [
            {"rules": self.rules | {rule}},
            {"rules": self.rules - _one_of(self.rules, rng)},
            {"entries": self.entries | {entry}},
            {"entries": self.entries - _one_of({it for it in self.entries if it[1] != "z"}, rng)},
            {"entries": self.entries ^ {(name, "z", it) for it in _FILLERS}},
            {"ranks": _set(self.ranks, provider, Rank(action, rng.randrange(3), mode), rng)},
            {"scopes": _set(self.scopes, provider, rng.choice(["", "", "a", "b"]), rng)},
        ]
        [change] = rng.choices(changes, [5, 4, 5, 4, 2, 3, 3])
        return dataclasses.replace(self, **change)

    def with_other_port(self, rng):
        groups = None if rng.random() < 0.15 else rng.sample(TENANTS, rng.randint(1, 2))
        return dataclasses.replace(
            self, ports=_set(self.ports, rng.choice([*PROJECTS]), groups, rng)
        )


def _one_of(items, rng):
    return set(rng.sample(sorted(items, key=str), min(1, len(items))))


def _set(mapping, key, value, rng):
    rest = {k: it for k, it in mapping.items() if k != key}
    return rest if rng.random() < 0.2 else rest | {key: value}
