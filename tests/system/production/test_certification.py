"""Writes that meet on different Galera nodes, where no lock of one holds up the other."""

import dataclasses
from concurrent import futures

import pytest
import sqlalchemy as sa

from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.server import ApiPort, Server
from networking_fastsg.server.compat.models import AddressAssociation
from networking_fastsg.server.entries import sources, store
from networking_fastsg.server.entries.sources import ADDRESS, Source
from networking_fastsg.server.publishing import backfill, publisher
from networking_fastsg.server.publishing.markers import backlog
from tests.fixtures import contention, list_races, races
from tests.fixtures.interleaving import PATIENCE, interleave, status_of
from tests.server.in_process.publishing.driver import Follower, addresses


def catch_up(node):
    node.sql("SET STATEMENT wsrep_sync_wait = 1 FOR SELECT * FROM fastsg_state")


def lost_by(node):
    return sum(int(node.status(f"wsrep_local_{it}")) for it in ("bf_aborts", "cert_failures"))


@pytest.fixture(scope="module")
def tenant(cloud):
    """Its API server is on the second node. The cloud's own are on the first."""
    port = ApiPort()
    server = Server(cloud.spec, cloud.database, cloud.broker, cloud.identity, port, "-pinned")
    pinned = {"database": {"connection": cloud.database.nodes[1].url}}
    server.settings = pinned | list_races.WITH_TRUNKS
    server.api_workers = 2  # For requests that race.
    cloud.added_services.append(server.api)
    server.api.start()
    yield dataclasses.replace(cloud.api.as_project("racer"), port=port.number)
    server.api.kill()
    cloud.added_services.remove(server.api)
    port.release()


@pytest.fixture(params=races.RACES)
def race(request, cloud, tenant):
    prepared = request.param(cloud.api, tenant)
    for node in cloud.database.nodes:
        catch_up(node)
    return prepared


def test_a_change_that_passed_its_guard_loses_to_the_admins_on_another_node(cloud, race):
    outcome = interleave(cloud.database.nodes[1], race.tenants, race.write, race.admins)
    assert outcome == (403, 200, True)


def test_a_change_is_refused_on_a_node_that_has_not_applied_the_admins(cloud, race):
    node = cloud.database.nodes[1]
    waiting = (
        "SELECT 1 FROM information_schema.processlist"
        " WHERE user = 'root' AND state = 'Waiting for backup lock'"
    )
    with futures.ThreadPoolExecutor() as pool, node.lagging():
        race.admins()
        tenants = pool.submit(status_of, race.tenants)
        wait_until(lambda: tenants.done() or node.sql(waiting), "the first write", PATIENCE)
    assert tenants.result() == 403


@pytest.mark.parametrize("case", list_races.CASES)
def test_a_change_is_published_or_refused_if_another_node_lists_its_port(cloud, tenant, case):
    prepare, settings, statuses = list_races.CASES[case]
    group, change = cloud.api.create_group(provider_class="provider", **settings), prepare(tenant)
    catch_up(cloud.database.nodes[0])
    node = cloud.database.nodes[1]
    list_races.assert_the_list_is_published_as_it_ends(node, cloud.api, group, change, statuses)


def test_one_rule_is_not_created_on_two_nodes(cloud, tenant):
    group, elsewhere = tenant.create_group(), dataclasses.replace(tenant, port=cloud.api.port)
    catch_up(cloud.database.nodes[0])
    outcome = interleave(
        cloud.database.nodes[1],
        lambda: tenant.create_rule(group, "tcp", 22),
        "INSERT ON securitygrouprules",
        lambda: elsewhere.create_rule(group, "6", 22),
    )
    assert outcome == (409, 200, True)


def test_of_two_edits_of_a_list_on_two_nodes_one_is_refused_whole(cloud, tenant):
    group, elsewhere = (
        tenant.create("address_group"),
        dataclasses.replace(tenant, port=cloud.api.port),
    )
    catch_up(cloud.database.nodes[0])
    *own, shared = addresses(2_000)
    outcome = interleave(
        cloud.database.nodes[1],
        lambda: tenant.change_addresses("add", group, *own, shared),
        "INSERT ON fastsg_markers",
        lambda: elsewhere.change_addresses("add", group, shared),
        condition=f"NEW.detail = '{own[-1]}'",
    )
    assert outcome == (400, 200, True)
    assert elsewhere.show("address_group", group["id"])["addresses"] == [shared]


def test_ports_that_join_one_group_on_different_nodes_do_not_conflict(cloud, tenant):
    node, group = cloud.database.nodes[1], tenant.create_group()
    elsewhere = dataclasses.replace(tenant, port=cloud.api.port)
    here = races.joining_with_a_range(tenant, group)
    catch_up(cloud.database.nodes[0])
    there = races.joining_with_a_range(elsewhere, group)

    def conflicts():
        before = lost_by(node)
        assert interleave(node, here, "INSERT ON fastsg_markers", there) == (200, 200, True)
        return lost_by(node) > before

    # The two may draw the same slot, and the node's publisher may lose a pass of its own.
    assert not all(conflicts() for _ in range(10))


def test_a_large_set_is_filled_in_under_churn_on_the_other_nodes(cloud, record_property):
    first, *others = cloud.database.nodes
    slices = 8
    size = slices * backfill.SOURCES_PER_SLICE
    [group] = cloud.bulk.address_groups("churn", [addresses(size)])
    name, changes = SetKind.ADDRESSES.of(group["id"]), []

    @store.retried
    def add(cidr):
        row = {"address_group_id": group["id"], "address": cidr}
        with store.transaction() as db:
            db.execute(sa.insert(AddressAssociation.__table__), row)
            backlog.add(db, {Source(ADDRESS, group["id"], cidr): False})

    def churn(number):
        # Behind the slices, so that only the passes can publish it.
        cidr = f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}/32"
        add(cidr)
        publisher.one_pass()
        changes.append(cidr)

    for node in others:
        catch_up(node)
    with contention.publishing_here(first.url) as host:
        contention.follow(host, name)
        lost_before = lost_by(first)
        with contention.rivals([node.url for node in others], churn):
            assert not backfill.fill_in([name], passes=2 * slices)
            assert first.sql("SELECT 1 FROM fastsg_sets WHERE name = %s AND ready", name)
        lost = lost_by(first) - lost_before
        catch_up(first)
        publisher.publish()
        with store.transaction() as db:
            stored = {entry for _, entry in sources.rows_of_sets(db, [name])}
        assert Follower(host, name).sets[name] == stored
    assert len(stored) == size + len(changes)
    assert lost > 0
    record_property("changes", len(changes))
    record_property("transactions_lost", lost)
