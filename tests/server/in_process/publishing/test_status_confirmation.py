"""A host counts for a group until it has confirmed that it stopped. Hosts are driven by hand."""

import pytest
import sqlalchemy as sa
from neutron_lib import constants, context
from neutron_lib.plugins import directory

from networking_fastsg.model.calls import WatchRequest
from networking_fastsg.model.messages import UNKNOWN_PORT_REVISION
from networking_fastsg.model.scope_views import CLOUD_VIEW, labels_of, view_of_host
from networking_fastsg.model.scopes import Target
from networking_fastsg.server.compat import models
from networking_fastsg.server.db.sets import hosts, unconfirmed
from networking_fastsg.server.entries import store
from networking_fastsg.server.publishing import periodic_jobs, publisher, views
from networking_fastsg.server.rpc import host_reads
from networking_fastsg.server.rpc.batching import Batcher
from networking_fastsg.server.status import applied
from tests.server.in_process.base import statements
from tests.server.in_process.publishing.driver import Follower, sets_of


class Host(Follower):
    """With an agent in Neutron, and copies of its ports that only `catch_up` renews."""

    def __init__(self, admin, name, *groups):
        agent = {
            "agent_type": constants.AGENT_TYPE_OVS,
            "binary": "neutron-openvswitch-agent",
            "host": name,
            "topic": "N/A",
            "configurations": {"extensions": ["fastsg"]},
        }
        directory.get_plugin().create_or_update_agent(context.get_admin_context(), agent)
        publisher.publish()
        super().__init__(
            name, CLOUD_VIEW, view_of_host(name), *(sets_of(group)[0] for group in groups)
        )
        self.admin, self.ports = admin, {}

    def plug(self, network, *groups):
        port = self.admin.create_port(network, groups, self.host, project_id=network["project_id"])
        self.ports[port["id"]] = port["revision_number"]
        labels = labels_of(Target(port["project_id"], port["id"]))
        views.watch(self.host, WatchRequest(self.epoch, labels, ()))
        self.fetch(view_of_host(self.host))
        return port

    def catch_up(self):
        publisher.publish()
        for name in list(self.sets):
            self.fetch(name)
        stored = {port["id"]: port["revision_number"] for port in self.admin.find("port")}
        self.ports = {port: stored.get(port, UNKNOWN_PORT_REVISION) for port in self.ports}

    def let_go(self, group):
        del self.sets[sets_of(group)[0]]

    def report(self, failing=False):
        """More often than it takes."""
        for _ in range(4):
            self.check(port_revisions=self.ports, switch_failing=failing)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch, sent):
    monkeypatch.setattr(applied, "_LONGEST_WAIT", 0)
    monkeypatch.setattr(host_reads, "_BATCHES", Batcher(host_reads.read_all, spacing=0))


@pytest.fixture
def network(tenant):
    return tenant.create_network("10.0.0.0/24")


@pytest.fixture
def scoped(admin, tenant):
    return admin.create_provider_group(provider_scope="project", project_id=tenant.project)


@pytest.fixture
def hosts_of(admin):
    def by_state(group):
        publisher.publish()
        return {state: names for state, names in admin.status(group)["hosts"].items() if names}

    return by_state


def change_agents(**values):
    with store.transaction() as db:
        db.execute(sa.update(models.Agent.__table__).values(values))


def unconfirmed_hosts():
    with store.transaction() as db:
        return db.scalars(sa.select(unconfirmed.c.host)).all()


def test_a_host_counts_until_its_switch_is_rid_of_a_scoped_group(
    admin, tenant, network, scoped, hosts_of
):
    for change in ({"provider_scope": "none"}, {"provider_exempt_projects": [tenant.project]}):
        admin.update("security_group", scoped["id"], provider_scope="project")
        host = Host(admin, "host", scoped)
        host.plug(network)
        host.report()
        assert hosts_of(scoped) == {"applied": ["host"]}

        admin.update("security_group", scoped["id"], **change)
        assert hosts_of(scoped) == {"pending": ["host"]}
        host.catch_up()
        host.let_go(scoped)
        host.report(failing=True)
        assert hosts_of(scoped) == {"failed": ["host"]}
        host.report()
        assert hosts_of(scoped) == {}


PORT_CHANGES = {
    "detached": {"security_groups": []},
    "unbound": {"binding:host_id": ""},
    "moved": {"binding:host_id": "elsewhere"},
    "readdressed": {"fixed_ips": [{"ip_address": "10.0.0.200"}]},
    "made unfiltered": {"device_owner": "network:dhcp"},
    "deleted": None,
}


def test_a_host_that_keeps_the_group_counts_until_it_has_the_changed_port(
    admin, tenant, network, scoped, hosts_of
):
    own, unrelated = tenant.create_group(), tenant.create_group()
    host, bystander = (Host(admin, name, own, unrelated, scoped) for name in ("a", "b"))
    for it in (host, bystander):
        it.plug(network, own, unrelated)
    bystander.report()
    both = {"applied": ["a", "b"]}
    for name, change in PORT_CHANGES.items():
        port = host.plug(network, own)
        if change is None:
            admin.delete("port", port["id"])
        else:
            admin.update("port", port["id"], **change)
        host.report()
        assert hosts_of(own) == {"applied": ["b"], "pending": ["a"]}, name
        assert (hosts_of(scoped) == both) == (name == "detached"), name
        assert hosts_of(unrelated) == both, name
        host.catch_up()
        host.report()
        assert hosts_of(own) == hosts_of(scoped) == both, name


def test_joining_counts_too_and_a_new_name_does_not(admin, tenant, network, hosts_of):
    group = tenant.create_group()
    host = Host(admin, "host", group)
    host.plug(network, group)
    port = host.plug(network)
    host.report()
    tenant.update("port", port["id"], name="renamed")
    assert unconfirmed_hosts() == []

    tenant.set_groups(port, [group])
    host.catch_up()
    for expected in ("pending", "applied"):
        host.check(port_revisions=host.ports)
        assert hosts_of(group) == {expected: ["host"]}


def test_a_forgotten_host_counts_until_it_returns_or_its_agent_is_deleted(
    admin, network, scoped, hosts_of
):
    returning, gone = (Host(admin, name, scoped) for name in ("returning", "gone"))
    for host in (returning, gone):
        host.plug(network)
        host.report()
    with store.transaction() as db:
        db.execute(hosts.update().values(seen_at=sa.func.datetime("2000-01-01")))
    admin.update("security_group", scoped["id"], provider_scope="none")
    periodic_jobs.collect()
    assert hosts_of(scoped) == {"pending": ["gone", "returning"]}

    returning.catch_up()
    returning.let_go(scoped)
    returning.report()
    change_agents(heartbeat_timestamp=sa.func.datetime("2000-01-01"))
    assert hosts_of(scoped) == {"unknown": ["gone"]}

    plugin, as_admin = directory.get_plugin(), context.get_admin_context()
    plugin.delete_agent(as_admin, plugin.get_agents(as_admin, {"host": ["gone"]})[0]["id"])
    assert admin.status(scoped)["status"] == "applied"
    periodic_jobs.collect()
    assert unconfirmed_hosts() == []


def test_nothing_piles_up_for_a_silent_host_or_a_stock_one(admin, tenant, network, hosts_of):
    group = tenant.create_group()
    port = Host(admin, "host", group).plug(network, group)
    for groups in ([], [group], []):
        tenant.set_groups(port, groups)
    periodic_jobs.collect()
    assert (unconfirmed_hosts(), hosts_of(group)) == (["host"], {"pending": ["host"]})

    change_agents(configurations="{}")
    assert hosts_of(group) == {}
    periodic_jobs.collect()
    assert unconfirmed_hosts() == []


def test_a_status_costs_the_same_for_any_number_of_hosts_and_ports(
    admin, tenant, network, database
):
    group, costs = tenant.create_group(), set()
    for number in range(1, 4):
        host = Host(admin, f"host{number}", group)
        for _ in range(number):
            tenant.set_groups(host.plug(network, group), [])
        publisher.publish()
        with statements(database) as seen:
            assert admin.status(group)["counts"]["pending"] == number
        costs.add(len(seen))
    assert len(costs) == 1
