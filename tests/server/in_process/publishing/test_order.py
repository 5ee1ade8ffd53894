"""No pass publishes a state that lets through what every state of the API has forbidden."""

import collections
import datetime
import functools
import ipaddress
import itertools
import random

import pytest
import sqlalchemy as sa
from oslo_utils import timeutils

from networking_fastsg.model.previous_release import RANKS, SCOPES
from networking_fastsg.model.ranks import Action
from networking_fastsg.model.rules import Direction, Rule, traits
from networking_fastsg.model.scope_views import Scopes
from networking_fastsg.model.scopes import Target
from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import sets as tables
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.entries.sources import ADDRESS, Source
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.publishing import backfill, failed_sources, publisher, revisions
from networking_fastsg.server.publishing.markers import backlog, ordering
from tests.fixtures.rest import new_project
from tests.server.in_process.publishing.driver import Follower, addresses, load_addresses, sets_of
from tests.server.in_process.publishing.test_containment import end_pauses, run_sql, stored

GROUP = "security_group"
DENY = {"provider_action": "deny", "provider_priority": 5, "provider_scope": "cloud"}
PEERS = ("10.0.0.10", "10.0.0.11")
PREFIXES = ("10.0.0.10/32", "10.0.0.11/32", "10.0.0.10/31")
SERVICES = (22, 80)


def by_set(rows, names):
    sets = {name: set() for name in names}
    for name, entry in rows:
        sets[name].add(entry)
    return sets


def published():
    """The sets that a host could have."""
    with store.transaction() as db:
        names = db.scalars(sa.select(tables.sets.c.name).where(tables.sets.c.ready)).all()
        return by_set(store.rows_of_sets(db, names), names)


def name_of(address_group):
    return SetKind.ADDRESSES.of(address_group["id"])


def waiting():
    return len(run_sql(sa.select(tables.markers).where(backlog.IS_CHANGE)))


def begin_to_follow(*names):
    subscriptions.follow(subscriptions.Caller("host", "", 0), names)


def allowed(sets, ports):
    """The packets that get in, as triples of a port's id, a peer and a TCP port."""
    scopes = Scopes.published((name, it) for name in (SCOPES, RANKS) for it in sets[name])

    def matches(group_id, peer, service):
        entries = sets.get(SetKind.RULES.of(group_id), set()).difference(traits(group_id))
        return any(
            rule.direction == Direction.INGRESS
            and rule.low == service
            and (rule.remote is None or holds(sets.get(rule.remote, ()), peer))
            for rule in map(Rule.parse, entries)
        )

    def holds(members, peer):
        networks = (ipaddress.ip_network(entry.split()[1]) for entry in members)
        return any(ipaddress.ip_address(peer) in network for network in networks)

    def passes(port, *packet):
        target = Target(port["project_id"], port["id"])
        for group_id in scopes.ranked_for(target):
            rank = scopes.ranks[group_id]
            if rank.enforces and matches(group_id, *packet):
                if rank.action == Action.PASS:
                    break
                return rank.action == Action.ALLOW
        groups = {*port["security_groups"], *scopes.plain_for(target)}
        return any(matches(group_id, *packet) for group_id in groups)

    packets = itertools.product(ports, PEERS, SERVICES)
    return {(port["id"], *packet) for port, *packet in packets if passes(port, *packet)}


class History:
    """An operator's groups and lists, and two tenants with a port each. All change at random."""

    def __init__(self, admin, rng):
        self._admin, self._rng = admin, rng
        tenants = [admin.as_project(new_project()) for _ in range(2)]
        self._lists = [admin.create("address_group") for _ in range(3)]
        self._peer_group = admin.create_provider_group()
        network = admin.create_network("10.0.0.0/24")
        self._peer = admin.create_port(network, [], fixed_ips=[{"ip_address": PEERS[0]}])
        self._providers = [admin.create_provider_group(**DENY) for _ in range(3)]
        remotes = [{"remote_address_group_id": it["id"]} for it in self._lists]
        remotes += [{"remote_group_id": self._peer_group["id"]}, {}]
        # Each group, with the caller that changes it and the remotes that its rules choose from.
        self._groups = [(admin, group, remotes) for group in self._providers]
        self._owned_lists = [(admin, it) for it in self._lists]
        self.ports, self._tenant_groups, self.tenant_sets = [], [], []
        for tenant in tenants:
            group, own = tenant.create_group(), tenant.create("address_group")
            admin.share("address_group", self._lists[0], tenant.project)
            its = [{"remote_address_group_id": own["id"]}, {"remote_group_id": group["id"]}]
            self._groups.append((tenant, group, [*its, remotes[0], {}]))
            self._owned_lists.append((tenant, own))
            self._tenant_groups.append(group)
            self.tenant_sets += [name_of(own), *sets_of(group)]
            self.ports.append(tenant.create_member(group))
        groups = [self._peer_group, *self._providers]
        self.names = [SCOPES, RANKS, *self.tenant_sets, *map(name_of, self._lists)]
        self.names += [name for group in groups for name in sets_of(group)]
        self._rules = {}

    def allowed_by_api(self):
        with store.transaction() as db:
            return allowed(by_set(sources.rows_of_sets(db, self.names), self.names), self.ports)

    def change(self):
        kinds = {self._flip_rule: 8, self._flip_address: 6, self._rerank: 4, self._move_peer: 1}
        self._rng.choices(list(kinds), list(kinds.values()))[0]()

    def _flip_rule(self):
        rng = self._rng
        api, group, remotes = rng.choice(self._groups)
        own = [key for key in self._rules if key[0] == group["id"]]
        key = (group["id"], rng.choice(SERVICES), rng.randrange(len(remotes)))
        if key in own or len(own) > rng.randrange(1, 4):
            api.delete("security_group_rule", self._rules.pop(rng.choice(own)))
        else:
            self._rules[key] = api.create_rule(group, "tcp", key[1], **remotes[key[2]])["id"]

    def _flip_address(self):
        (api, its), prefix = self._rng.choice(self._owned_lists), self._rng.choice(PREFIXES)
        is_on_it = f"{its['id']} {prefix}" in stored(name_of(its))
        api.change_addresses("remove" if is_on_it else "add", its, prefix)

    def _move_peer(self):
        groups = [self._peer_group, *self._tenant_groups]
        self._admin.set_groups(self._peer, [it for it in groups if self._rng.random() < 0.5])

    def _rerank(self):
        choice, port = self._rng.choice, self._rng.choice(self.ports)
        settings = choice(
            [
                {"provider_action": choice(["deny", "deny", "pass", "allow"])},
                {"provider_priority": choice([1, 5, 9])},
                {"provider_mode": choice(["enforce", "enforce", "audit"])},
                {"provider_scope": choice(["cloud", "cloud", "none"])},
                {"provider_scope": "ports", "provider_ports": [port["id"]]},
                {"provider_exempt_projects": choice([[], [port["project_id"]]])},
            ]
        )
        self._admin.update(GROUP, choice(self._providers)["id"], **settings)


@pytest.mark.parametrize("seed", range(3))
def test_no_pass_lets_through_what_every_state_since_the_last_whole_one_forbids(
    admin, sent, monkeypatch, seed
):
    rng = random.Random(seed)
    history = History(admin, rng)
    for _ in range(20):
        history.change()
    Follower("host", *history.names)
    publisher.publish()
    counts = collections.Counter()

    def checked(step):
        step()
        assert allowed(published(), history.ports) <= ever_allowed
        counts["partial" if waiting() else "whole"] += 1

    for _ in range(25):
        ever_allowed = history.allowed_by_api()
        monkeypatch.setattr(backlog, "MARKERS_PER_PASS", rng.choice([1, 1, 2, 50]))
        monkeypatch.setattr(revisions, "ENTRIES_PER_PASS", rng.choice([1, 1, 2]))
        refilled = rng.choice(history.tenant_sets)
        run_sql(tables.entries.delete().filter_by(set_name=refilled))
        run_sql(tables.sets.delete().filter_by(name=refilled))
        begin_to_follow(refilled)
        fill = functools.partial(backfill.fill_in, [refilled], passes=1)
        for _ in range(rng.randint(3, 7)):
            history.change()
            ever_allowed |= history.allowed_by_api()
            if rng.random() < 0.15:
                checked(rng.choice([publisher.one_pass, fill]))
        for passes in itertools.count():
            assert passes < 40, "the passes make no progress"
            if not waiting() and refilled in published():
                break
            checked(rng.choice([publisher.one_pass, publisher.one_pass, fill]))
        assert published() == {name: stored(name) for name in history.names}
    assert counts["partial"] > 25


@pytest.fixture
def small_passes(monkeypatch):
    monkeypatch.setattr(backlog, "MARKERS_PER_PASS", 4)
    monkeypatch.setattr(backlog, "MIXED_PER_PASS", 4)


def mark(address_group, cidrs, urgent, project):
    with store.transaction() as db:
        backlog.add(db, {Source(ADDRESS, address_group["id"], it): urgent for it in cidrs}, project)


def add_many(address_group, cidrs, project):
    load_addresses(address_group, cidrs)
    mark(address_group, cidrs, False, project)


def remove_many(address_group, cidrs, project):
    rows = sa.delete(models.AddressAssociation).filter_by(address_group_id=address_group["id"])
    run_sql(rows.where(models.AddressAssociation.address.in_(cidrs)))
    mark(address_group, cidrs, True, project)


def passes_until(condition):
    for passes in range(200):
        if condition(published()):
            return passes
        publisher.one_pass()
    raise AssertionError("it was never published")


class Scene:
    """A deny by a block list, and a tenant's list of 40 addresses. Hosts have all of it."""

    def __init__(self, admin, tenant):
        self.blocked = admin.create("address_group", addresses=[PREFIXES[0]])
        self.deny = admin.create_provider_group(**DENY)
        admin.create_rule(self.deny, remote_address_group_id=self.blocked["id"])
        self.group, self.own = tenant.create_group(), tenant.create("address_group")
        load_addresses(self.own, addresses(40))
        rules = [sets_of(it)[0] for it in (self.deny, self.group)]
        Follower("host", SCOPES, RANKS, name_of(self.blocked), name_of(self.own), *rules)
        publisher.publish()

    def is_blocked(self, sets):
        return f"{self.blocked['id']} {PREFIXES[0]}" in sets[name_of(self.blocked)]


@pytest.fixture
def scene(admin, tenant, sent, small_passes):
    return Scene(admin, tenant)


@pytest.mark.parametrize("is_also_allowed", [False, True])
def test_a_block_list_gains_before_it_loses(admin, scene, is_also_allowed):
    if is_also_allowed:
        admin.create_rule(admin.create_group(), remote_address_group_id=scene.blocked["id"])
        publisher.publish()
    add_many(scene.blocked, addresses(20), admin.project)
    admin.change_addresses("remove", scene.blocked, PREFIXES[0])
    assert passes_until(lambda sets: not scene.is_blocked(sets)) <= 6
    assert len(published()[name_of(scene.blocked)]) == 20


def test_changes_that_both_narrow_and_widen_go_in_order_if_they_are_too_many(
    admin, scene, monkeypatch
):
    monkeypatch.setattr(ordering, "MIXED_ENTRIES_PER_PASS", 2)
    admin.create_rule(admin.create_group(), remote_address_group_id=scene.blocked["id"])
    publisher.publish()
    add_many(scene.blocked, addresses(20), admin.project)
    admin.change_addresses("remove", scene.blocked, PREFIXES[0])
    assert passes_until(lambda sets: not scene.is_blocked(sets)) == 10
    assert len(published()[name_of(scene.blocked)]) == 20


def test_a_tenants_removals_hold_up_its_own_new_rule_and_a_lift_but_no_other_tenant(
    admin, tenant, scene
):
    other = admin.as_project(new_project())
    its_group = other.create_group()
    Follower("host", sets_of(its_group)[0])
    # Whoever removes them, it is the list that counts.
    remove_many(scene.own, addresses(40), "another project")
    own_rule = tenant.create_rule(scene.group, remote_address_group_id=scene.own["id"])
    admin.change_addresses("remove", scene.blocked, PREFIXES[0])
    other_rule = other.create_rule(its_group, "tcp", 22)

    def has(sets, rule):
        return rule["id"] in str(sets[SetKind.RULES.of(rule["security_group_id"])])

    assert passes_until(lambda sets: has(sets, other_rule)) == 1
    passes_until(lambda sets: has(sets, own_rule) or not scene.is_blocked(sets))
    assert published()[name_of(scene.own)] == set()


def test_a_tenant_cannot_hold_up_a_lift_by_removals_that_it_makes_much_later(admin, scene):
    admin.change_addresses("remove", scene.blocked, PREFIXES[0])
    run_sql(tables.markers.update().values(created_at=timeutils.utcnow() - datetime.timedelta(1)))
    remove_many(scene.own, addresses(40), "noisy")
    assert passes_until(lambda sets: not scene.is_blocked(sets)) == 1


def test_a_port_joins_a_denys_list_in_the_first_pass_while_anothers_release_waits(admin, scene):
    released, caught = admin.create_member(), admin.create_member()
    admin.update(GROUP, scene.deny["id"], provider_scope="ports", provider_ports=[released["id"]])
    audited = admin.create_provider_group(**DENY, provider_mode="audit")
    publisher.publish()
    add_many(scene.blocked, addresses(20), admin.project)
    remove_many(scene.own, addresses(40), admin.project)
    admin.update(GROUP, scene.deny["id"], provider_ports=[caught["id"]])
    admin.update(GROUP, audited["id"], provider_mode="enforce")
    publisher.one_pass()
    scopes = Scopes.published((RANKS, it) for it in published()[RANKS])
    assert all(scopes.listing(Target("", port["id"])) for port in (released, caught))
    assert scopes.ranks[audited["id"]].enforces


def test_a_new_set_is_not_ready_before_an_earlier_block_but_waits_for_no_other_tenant(
    admin, tenant, scene
):
    first, second = (sets_of(tenant.create_group())[0] for _ in range(2))
    add_many(scene.blocked, addresses(20), admin.project)
    host = Follower("host", first)
    assert len(published()[name_of(scene.blocked)]) == 21
    remove_many(scene.own, addresses(40), "noisy")
    assert second in host.read({second: ""}).pages
    assert published()[name_of(scene.own)]


def test_filling_a_set_changes_no_other(admin, tenant, scene):
    denied, own = admin.create_provider_group(), admin.create_group()
    admin.create_rule(scene.deny, remote_group_id=denied["id"])
    port = admin.create_port(admin.create_network("10.0.0.0/24"), [denied])
    members, own_members = (sets_of(it)[1] for it in (denied, own))
    Follower("host", members)
    publisher.publish()
    before = published()[members]
    add_many(scene.blocked, addresses(20), admin.project)
    admin.set_groups(port, [own])
    begin_to_follow(own_members)
    backfill.fill_in([own_members], passes=1)
    assert published()[members] == before != stored(members)


def test_a_source_that_was_set_aside_does_not_overtake_the_backlog(admin, scene):
    failed_sources.set_aside(Source(ADDRESS, scene.blocked["id"], PREFIXES[0]), RuntimeError())
    add_many(scene.blocked, addresses(20), admin.project)
    admin.change_addresses("remove", scene.blocked, PREFIXES[0])
    end_pauses()
    failed_sources.retry_due()
    assert scene.is_blocked(published())
    publisher.publish()
    assert published()[name_of(scene.blocked)] == stored(name_of(scene.blocked))


def test_markers_that_no_longer_say_what_is_left_to_do_block_no_queue(admin, scene):
    """Each of these removals also has the marker of an addition, which would hold it."""
    add_many(scene.blocked, addresses(20), admin.project)
    publisher.publish()
    mark(scene.blocked, addresses(20), False, admin.project)
    remove_many(scene.blocked, addresses(20), admin.project)
    assert passes_until(lambda sets: len(sets[name_of(scene.blocked)]) == 1) <= 15
