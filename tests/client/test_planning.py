"""Every state that an apply passes through, held against a plain model of the verdicts."""

import dataclasses
import itertools
import random

import pytest

from networking_fastsg.client.policy import planning
from networking_fastsg.client.policy.model import (
    AddressList,
    FileError,
    Group,
    Policy,
    Rule,
    RuleDetails,
    is_temporary,
)
from networking_fastsg.client.policy.planning import Deletion
from networking_fastsg.model.ranks import Action, Mode, Rank

PEERS = [f"192.0.2.{n}/32" for n in range(3)]
PROJECTS, LISTS, NAMES = "pq", "xy", "abcde"
# The last but one has a tenant's group that allows the list y.
PORTS = [(project, own) for project in PROJECTS for own in ("", "a", "ab", "tenant", "open")]
PACKETS = list(itertools.product(PORTS, (1, 2), PEERS))


def verdicts(objects):
    groups = [it for it in objects.values() if isinstance(it, Group) and it.rank.enforces]
    groups.sort(key=lambda it: it.rank.place)

    def matches(rule, number, peer):
        listed = objects[rule.address_group].addresses if rule.address_group else PEERS
        return rule.low in (None, number) and rule.cidr in ("", peer) and peer in listed

    def passes(port, number, peer):
        (project, own), skipping = port, False
        for group in groups:
            reaches = group.scope == "cloud" or (group.scope, group.project) == ("project", project)
            applies = reaches and project not in group.exempt
            applies |= group.is_attached and own in ("a", "ab") and group.ref in own
            if not applies or (skipping and not group.rank.is_plain):
                continue
            if any(matches(rule, number, peer) for rule in group.rules):
                if group.rank.action != Action.PASS:
                    return group.rank.action == Action.ALLOW
                skipping = True
        is_listed = objects["y"].has_other_users and peer in objects["y"].addresses
        return own == "open" or (own == "tenant" and is_listed)

    return [passes(*packet) for packet in PACKETS]


def some_rules(chance):
    peers = [{}, {"cidr": chance.choice(PEERS)}, *({"address_group": it} for it in LISTS)]
    ports = [chance.choice([None, 1, 2]) for _ in range(chance.randrange(4))]
    return {Rule("egress", 4, 6, it, it, **chance.choice(peers)): RuleDetails() for it in ports}


def some_group(chance, name, is_attached):
    mode = chance.choice([Mode.ENFORCE] * 5 + [Mode.AUDIT])
    rank = Rank(chance.choice(list(Action)), chance.randrange(3), mode)
    return Group(
        name,
        name,
        chance.choice(["cloud", "cloud", "cloud", "project", "none"]),
        Rank() if is_attached or chance.random() < 0.2 else rank,
        frozenset(it for it in PROJECTS if chance.random() < 0.2),
        rules=some_rules(chance),
        project="p",
        is_attached=is_attached,
        line=1,
    )


def two_policies(seed):
    chance, old, new = random.Random(seed), Policy(), Policy()
    for name in LISTS:
        first, second = (frozenset(chance.sample(PEERS, chance.randrange(4))) for _ in range(2))
        old.lists[name] = AddressList(name, name, "", first, name == "y" and seed % 4 == 0)
        new.lists[name] = dataclasses.replace(
            old.lists[name], addresses=chance.choice([first, second])
        )
    for name in NAMES:
        is_attached = name in "ab" and chance.random() < 0.4
        first, other = (some_group(chance, name, is_attached) for _ in range(2))
        changed = [it for it in ("scope", "rank", "exempt", "rules") if chance.random() < 0.3]
        second = dataclasses.replace(first, **{it: getattr(other, it) for it in changed})
        fate = chance.choice(["changes"] * 6 + ["unnamed"] + ["comes", "goes"] * (not is_attached))
        if fate != "comes":
            old.groups[name] = dataclasses.replace(first, line=0)
        if fate != "goes":
            new.groups[name] = old.groups[name] if fate == "unnamed" else second
    return old, new


def taken(objects, step):
    if isinstance(step, Deletion):
        return {ref: it for ref, it in objects.items() if ref != step.ref}
    return objects | {step.ref: step}


def halfway(before, step, chance):
    """Each rule is deleted by a request of its own, and a host takes a large change in slices."""
    had = before.get(step.ref)
    if isinstance(step, Group) and had:
        assert had.settings == step.settings or had.rules == step.rules
        changing = sorted(had.rules.keys() ^ step.rules.keys(), key=str)
        rules = had.rules.keys() ^ {it for it in changing if chance.random() < 0.5}
        return taken(before, dataclasses.replace(had, rules=dict.fromkeys(rules)))
    return before


def walk(objects, stages, chance, check):
    """Returns each state of the API. Hosts may have any of a stage's objects behind the others."""
    states = [objects]
    for stage in stages:
        start = len(states) - 1
        for step in stage:
            check(halfway(states[-1], step, chance))
            states.append(taken(states[-1], step))
            check(states[-1])
        for _ in range(3):
            mixed = {
                ref: chance.choice(states[start:]).get(ref, it) for ref, it in states[-1].items()
            }
            check(states[start] | mixed)
    return states


def as_policy(objects, prefix):
    """Gives the copies other refs, as the cloud does."""

    def own(ref):
        return prefix + ref if ref and is_temporary(objects[ref]) else ref

    policy = Policy()
    for ref, it in objects.items():
        it = dataclasses.replace(it, ref=own(ref), line=0)
        if isinstance(it, Group):
            rules = {r._replace(address_group=own(r.address_group)): d for r, d in it.rules.items()}
            policy.groups[it.ref] = dataclasses.replace(it, rules=rules)
        else:
            policy.lists[it.ref] = it
    return policy


@pytest.mark.parametrize("hundred", range(6))
def test_each_packet_has_its_old_or_its_new_verdict_throughout_and_after_a_kill(hundred):
    refused = 0
    for seed in range(100 * hundred, 100 * hundred + 100):
        (old, new), chance = two_policies(seed), random.Random(seed)
        start, end = old.groups | old.lists, new.groups | new.lists
        allowed = list(zip(verdicts(start), verdicts(end), strict=True))

        def check(objects, allowed=allowed, seed=seed):
            assert all(map(tuple.__contains__, allowed, verdicts(objects))), seed

        try:
            stages = planning.plan(old, new)
        except FileError:
            refused += 1
            continue
        states = walk(start, stages, chance, check)
        assert states[-1] == end
        for ref, group in new.groups.items():
            if ref in old.groups:
                staying = group.rules.keys() & old.groups[ref].rules.keys()
                assert all(staying <= it[ref].rules.keys() for it in states), seed
                assert group.line or all(it[ref] == group for it in states), seed

        left = as_policy(chance.choice(states), "left ")
        again = walk(left.groups | left.lists, planning.plan(left, new), chance, check)
        assert again[-1] == end
        assert planning.plan(as_policy(end, ""), new) == []
    assert refused < 25


def group(name, action, priority, *ports):
    rules = {Rule("egress", 4, 6, it, it): RuleDetails() for it in ports}
    return Group(name, name, "cloud", Rank(Action(action), priority), rules=rules, line=7)


def policy(*groups):
    return Policy({it.ref: it for it in groups})


def test_a_new_pass_and_a_narrower_baseline_are_refused_only_for_the_same_packets():
    deny, relay = group("deny", "deny", 2, 25), group("relay", "pass", 1, 25)
    new = policy(relay, deny, group("baseline", "allow", None))
    assert planning.plan(policy(deny, group("baseline", "allow", None, 80)), new)
    with pytest.raises(
        FileError, match="7: the pass 'relay', ahead of 'deny', changes for the same"
    ):
        planning.plan(policy(deny, group("baseline", "allow", None, 25)), new)


def test_the_usual_changes_need_no_copy():
    audit = dataclasses.replace(
        deny := group("deny", "deny", 2, 25), rank=Rank(Action.DENY, 2, Mode.AUDIT)
    )
    exempting = dataclasses.replace(deny, exempt=frozenset("p"))
    for before, after in itertools.pairwise(
        (audit, exempting, deny, group("deny", "deny", 2, 25, 26))
    ):
        assert planning.plan(policy(before), policy(after)) == [[after]]
