"""One project's backlog or failure beside another's changes, on the server."""

import datetime
import random

import pytest
import sqlalchemy as sa

from networking_fastsg.model.sets import SetKind
from networking_fastsg.server.compat import models
from networking_fastsg.server.db import sets as tables
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.entries.sources import ADDRESS, Source
from networking_fastsg.server.hosts import subscriptions
from networking_fastsg.server.publishing import (
    backfill,
    failed_sources,
    periodic_jobs,
    publisher,
    revisions,
)
from networking_fastsg.server.publishing.markers import backlog
from tests.fixtures.rest import new_project
from tests.server.in_process.publishing.driver import (
    Follower,
    addresses,
    load_addresses,
    sets_of,
)


def run_sql(statement):
    with store.transaction() as db:
        result = db.execute(statement)
        return result.all() if result.returns_rows else None


def mark_addresses(address_group, cidrs, urgent):
    marked = {Source(ADDRESS, address_group["id"], cidr): urgent for cidr in cidrs}
    with store.transaction() as db:
        backlog.add(db, marked, "noisy")


def stored(name):
    with store.transaction() as db:
        return {entry for _, entry in sources.rows_of_sets(db, [name])}


def end_pauses():
    run_sql(tables.failures.update().values(retry_at=datetime.datetime(2000, 1, 1)))


@pytest.fixture
def poison(monkeypatch):
    """No entry can be written that has one of these texts in it, or in its set's name."""
    texts, write_rows = set(), store.write_rows

    def refusing(db, added, removed):
        if any(text in " ".join(row) for row in added for text in texts):
            raise RuntimeError("poisoned")
        write_rows(db, added, removed)

    monkeypatch.setattr(store, "write_rows", refusing)
    return texts


@pytest.mark.parametrize("noise", ["additions", "removals"])
def test_a_quiet_project_is_in_the_first_pass_behind_any_backlog(tenant, sent, noise):
    group, address_group, cidrs = (
        tenant.create_group(),
        tenant.create("address_group"),
        addresses(3_000),
    )
    rule, (rules, _) = tenant.create_rule(group, "tcp", 22), sets_of(group)
    name = load_addresses(address_group, cidrs if noise == "removals" else addresses(1, 3_000))
    host = Follower("host", rules, name)
    publisher.publish()
    if noise == "removals":
        run_sql(sa.delete(models.AddressAssociation.__table__))
    else:
        load_addresses(address_group, cidrs)
    mark_addresses(address_group, cidrs, urgent=noise == "removals")
    tenant.delete("security_group_rule", rule["id"])
    tenant.create_rule(group, "tcp", 80)

    publisher.publish()
    first = sent[0].updates["host"].deltas[rules]
    assert (len(first.removed), len(first.added)) == (1, 1)
    deltas = [outcome.updates["host"].deltas[name] for outcome in sent]
    assert max(len(it.added) + len(it.removed) for it in deltas) <= backlog.MARKERS_PER_PASS
    host.take(sent)
    assert host.sets == {rules: stored(rules), name: stored(name)}


def test_a_port_with_many_addresses_takes_several_passes_and_small_sources_go_first(
    tenant, sent, monkeypatch
):
    monkeypatch.setattr(revisions, "ENTRIES_PER_PASS", 4)
    group, network = tenant.create_group(), tenant.create_network("10.0.0.0/24")
    host = Follower("host", *sets_of(group))
    tenant.create_port(network, [group], fixed_ips=[{"subnet_id": network["subnets"][0]}] * 9)
    tenant.create_rule(group, "tcp", 80)
    publisher.publish()
    sizes = [[len(it.added) for _, it in sorted(o.updates["host"].deltas.items())] for o in sent]
    assert sizes == [[3, 1], [4], [2]]
    host.take(sent)
    assert host.sets == {name: stored(name) for name in sets_of(group)}


def test_a_set_is_filled_in_though_it_changes_after_every_slice(tenant, sent):
    address_group, size = tenant.create("address_group"), 3 * backfill.SOURCES_PER_SLICE
    name = load_addresses(address_group, addresses(size, start=10))
    subscriptions.follow(subscriptions.Caller("host", "", 0), [name])
    for step in range(5):
        backfill.fill_in([name], passes=1)
        before, behind = addresses(1, step)[0], addresses(1, 10 + step)[0]
        tenant.change_addresses("add", address_group, before)
        tenant.change_addresses("remove", address_group, behind)
        publisher.publish()
    assert run_sql(sa.select(tables.sets.c.ready)) == [(True,)]
    assert Follower("other", name).sets == {name: stored(name)}


def test_a_marker_for_a_whole_address_group_is_broken_up(tenant, sent):
    address_group = tenant.create("address_group")
    name = load_addresses(address_group, addresses(1))
    host = Follower("host", name)
    load_addresses(address_group, addresses(1_200, start=1))
    with store.transaction() as db:
        backlog.add(db, {Source(SetKind.ADDRESSES, address_group["id"].upper()): False})
    periodic_jobs.break_up_markers()
    host.take(sent)
    assert (len(sent), host.sets[name]) == (3, stored(name))
    assert not run_sql(sa.select(tables.markers).where(backlog.IS_CHANGE))


def test_a_set_that_is_followed_again_while_it_is_collected_comes_whole(tenant, sent, monkeypatch):
    name = load_addresses(tenant.create("address_group"), addresses(2_500))
    host = Follower("host", name)
    host.sets.clear()
    host.check()
    run_sql(tables.sets.update().values(used_at=datetime.datetime(2000, 1, 1)))
    monkeypatch.setattr(periodic_jobs, "_MAX_COLLECTING_PASSES", 1)
    periodic_jobs.collect()
    assert len(run_sql(sa.select(tables.entries))) == 2_500 - revisions.ENTRIES_PER_PASS
    assert host.fetch(name)
    assert host.sets[name] == stored(name)


def test_a_source_that_fails_is_set_aside_shown_and_retried(admin, tenant, sent, poison):
    group, other = tenant.create_group(), tenant.create_group()
    tenant.create_rule(group, remote_group_id=group["id"])
    network = tenant.create_network("10.0.0.0/24")
    port = tenant.create_port(network, [group])
    members = sets_of(group)[1]
    host = Follower("host", *sets_of(group), *sets_of(other))
    assert len(host.sets[members]) == 1

    poison.add("10.0.0.99")
    tenant.update("port", port["id"], fixed_ips=[{"ip_address": "10.0.0.99"}])
    healthy = tenant.create_port(network, [group])
    publisher.publish()
    host.take(sent)
    assert {entry.split()[0] for entry in host.sets[members]} == {healthy["id"]}
    status = tenant.status(group)
    assert status["status"] == "failed"
    assert status["causes"] == [
        "A member port cannot be published (RuntimeError); the server's log says why"
    ]
    assert (tenant.status(other)["status"], periodic_jobs.audit()) == ("applied", 0)

    def state():
        shown = admin.request("GET", "security-group-publisher")["security_group_publisher"]
        return shown["failed_sources"], run_sql(sa.select(tables.failures.c.attempts))

    assert state() == (1, [(1,)])
    end_pauses()
    failed_sources.retry_due()
    assert state() == (1, [(2,)])
    poison.clear()
    sent.clear()
    end_pauses()
    failed_sources.retry_due()
    host.take(sent)
    assert (state(), host.sets[members]) == ((0, []), stored(members))


def test_another_projects_backlog_does_not_make_a_group_pending(tenant, sent):
    group, address_group = tenant.create_group(), tenant.create("address_group")
    rule = tenant.create_rule(group, "tcp", 22)
    Follower("host", *sets_of(group))
    publisher.publish()
    mark_addresses(address_group, addresses(10), urgent=False)
    assert tenant.status(group)["status"] == "applied"
    tenant.delete("security_group_rule", rule["id"])
    assert tenant.status(group)["unpublished"]


@pytest.mark.parametrize("seed", range(6))
def test_healthy_sources_converge_beside_a_poisoned_one(caller, sent, poison, seed):
    rng = random.Random(seed)
    projects = [caller.as_project(new_project()) for _ in range(3)]
    owned = [(api, api.create_group(), api.create("address_group")) for api in projects]
    names = [n for _, g, a in owned for n in (sets_of(g)[0], SetKind.ADDRESSES.of(a["id"]))]
    # One address or one rule, wherever it appears; or all of one set.
    poison.add(rng.choice(["192.0.2.3/32", " 6 3 3 ", rng.choice(names)]))
    host, rules = Follower("host"), {}

    for _ in range(40):
        (api, group, address_group), number = rng.choice(owned), rng.randint(1, 5)
        held = stored(SetKind.ADDRESSES.of(address_group["id"]))
        match rng.choice(["rule", "add", "remove", "publish", "fetch", "retry"]):
            case "rule" if rule := rules.pop((group["id"], number), None):
                api.delete("security_group_rule", rule["id"])
            case "rule":
                rules[group["id"], number] = api.create_rule(group, "tcp", number)
            case "add" if f"{address_group['id']} 192.0.2.{number}/32" not in held:
                api.change_addresses("add", address_group, f"192.0.2.{number}/32")
            case "remove" if held:
                api.change_addresses("remove", address_group, min(held).split()[1])
            case "publish":
                publisher.one_pass()
            case "fetch":
                host.fetch(rng.choice(names))
            case "retry":
                end_pauses()
                failed_sources.retry_due()
        host.take(sent)
        sent.clear()

    def settle():
        publisher.publish()
        end_pauses()
        failed_sources.retry_due()
        host.take(sent)
        sent.clear()
        for name in set(names) - host.sets.keys():
            host.fetch(name)
        assert not run_sql(sa.select(tables.markers).where(backlog.IS_CHANGE))

    settle()
    [text] = poison
    for name in names:
        healthy = {entry for entry in stored(name) if text not in f"{name} {entry}"}
        assert host.sets.get(name, set()) == healthy
    poison.clear()
    settle()
    assert host.sets == {name: stored(name) for name in names}
    assert not run_sql(sa.select(tables.failures))


def test_a_set_of_which_nothing_can_be_published_is_not_sent_empty(tenant, sent, poison):
    group, other = tenant.create_group(), tenant.create_group()
    broken, healthy = sets_of(group)[0], sets_of(other)[0]
    poison.add(broken)
    reply = Follower("host").read({broken: "", healthy: ""}, bulk=False)
    assert (reply.pages.keys(), reply.failed) == ({healthy}, (broken,))
    assert tenant.status(group)["status"] == "failed"
