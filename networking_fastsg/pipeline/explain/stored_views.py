"""Works out what a host would hold for a port, given all stored data and room for it."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from networking_fastsg.model import limits
from networking_fastsg.model.ranks import Rank
from networking_fastsg.model.rules import (
    Direction,
    Rule,
    provider_entry,
    remote_of,
    stateless_entry,
)
from networking_fastsg.pipeline.explain.views import (
    GroupKind,
    GroupView,
    PortView,
    RankedView,
    Reason,
    SetView,
)
from networking_fastsg.pipeline.ports import lookup_limit


class StoredPort(NamedTuple):
    filtered: bool
    attached: Collection[str]
    scoped: Collection[str]
    # The ranked groups are in the order of evaluation.
    ranked: Mapping[str, Rank]
    # These are the entries of each of those groups' rules sets.
    rules: Mapping[str, Sequence[str]]
    dhcp_servers: Sequence[str]


def view_of(
    port: StoredPort,
    direction: Direction,
    members_of: Callable[[set[str]], Mapping[str, Sequence[str]]],
) -> PortView:
    """`members_of` gives, for remote sets, at least the entries that may have the peer."""
    plain = {*port.attached, *port.scoped}.difference(port.ranked) if port.filtered else set()
    named = {it: _remotes(port.rules[it], direction) for it in (*port.ranked, *plain)}
    remotes = {it: names[: limits.MAX_REMOTE_SETS_PER_GROUP] for it, names in named.items()}
    providers = {it for it in plain if provider_entry(it) in port.rules[it]}
    ranked = lookup_limit.of({it: len(remotes[it]) for it in port.ranked}, port.ranked)
    looked_up = lookup_limit.plain_after(ranked, {it: len(remotes[it]) for it in plain}, providers)
    wanted = {name for it in (*dict(ranked.steps), *looked_up) for name in remotes[it]}
    members = members_of(wanted)

    def group(group_id: str, kind: GroupKind) -> GroupView:
        fits = kind is GroupKind.RANKED or group_id in looked_up
        entries = port.rules[group_id]
        # A group with a priority always tracks connections.
        stateless = kind is not GroupKind.RANKED and stateless_entry(group_id) in entries
        past_limit = named[group_id][limits.MAX_REMOTE_SETS_PER_GROUP :]
        left_out = dict.fromkeys(past_limit, Reason.LOOKUP_LIMIT)
        return GroupView(group_id, kind, SetView(entries), fits, stateless, left_out)

    def kind_of(group_id: str) -> GroupKind:
        if group_id not in port.attached:
            return GroupKind.SCOPED
        return GroupKind.PROVIDER if group_id in providers else GroupKind.TENANT

    return PortView(
        filtered=port.filtered,
        groups=[group(it, kind_of(it)) for it in sorted(plain)],
        members={name: SetView(members.get(name, ())) for name in wanted},
        pending=(),
        knows_scopes=True,
        inherited_port=False,
        inherited_group=False,
        ranked=[
            RankedView(group(it, GroupKind.RANKED), rank, frozenset(named[it]) - set(remotes[it]))
            for it, rank in ranked.steps
        ],
        denies_rest=ranked.denies_rest,
        closed=False,
        dhcp_servers=SetView(port.dhcp_servers),
        listed=list(port.ranked.items()),
    )


def _remotes(entries: Iterable[str], direction: Direction) -> list[str]:
    names = set()
    for entry in filter(remote_of, entries):
        with contextlib.suppress(ValueError):
            rule = Rule.parse(entry)
            if rule.remote and rule.direction is direction:
                names.add(rule.remote)
    return sorted(names)
