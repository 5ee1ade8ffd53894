"""A scope goes only to the hosts that watch one of its labels."""

from unittest import mock

import pytest
import sqlalchemy as sa

from networking_fastsg.model import messages
from networking_fastsg.model.calls import WatchRequest
from networking_fastsg.model.scope_views import CLOUD_VIEW, Scopes, labels_of, view_of_host
from networking_fastsg.model.scopes import Target
from networking_fastsg.server.db.sets import hosts, sets, watches
from networking_fastsg.server.entries import store
from networking_fastsg.server.publishing import notifier, periodic_jobs, publisher, views
from networking_fastsg.server.publishing.revisions import Outcome
from tests.fixtures.rest import new_project
from tests.server.in_process.base import statements
from tests.server.in_process.publishing.driver import Follower

DENY = {"provider_action": "deny", "provider_priority": 1}


class Watcher(Follower):
    def __init__(self, host, port):
        super().__init__(host, CLOUD_VIEW, view_of_host(host))
        self.target = Target(port["project_id"], port["id"], device_id=port["device_id"])
        self.watch(labels_of(self.target))

    def watch(self, begin=(), end=()):
        reply = views.watch(self.host, WatchRequest(self.epoch, begin, end))
        self.take([Outcome({self.host: it}) for it in reply.updates])
        return reply

    @property
    def denies(self):
        return Scopes(set().union(*self.sets.values())).ranked_for(self.target)


@pytest.fixture
def told(sent):
    def publish(*watchers):
        sent.clear()
        publisher.publish()
        for it in watchers:
            it.take(sent)
            assert it.check().differing == {}
        return {host for outcome in sent for host in outcome.updates}

    return publish


def test_each_scope_goes_to_the_hosts_of_its_ports_alone(admin, tenant, told):
    ports = [tenant.create_member(), tenant.create_member(device_id="server")]
    ports.append(admin.as_project(new_project()).create_member())
    everyone = first, second, other = [*map(Watcher, ("first", "second", "other"), ports)]

    listed = admin.create_provider_group(provider_scope="ports", provider_quarantine=True, **DENY)
    assert told(*everyone) == set()
    for change, concerned in (
        ({"provider_ports": [ports[0]["id"]]}, {"first"}),
        ({"provider_servers": ["server"]}, {"second"}),
        ({"provider_priority": 0}, {"first", "second"}),
    ):
        admin.update("security_group", listed["id"], **change)
        assert told(*everyone) == concerned
    own = admin.create_provider_group(provider_scope="project", project_id=tenant.project, **DENY)
    assert told(*everyone) == {"first", "second"}
    assert first.denies == second.denies == (listed["id"], own["id"])
    assert other.denies == ()

    admin.update("security_group", own["id"], provider_scope="cloud")
    assert told(*everyone) == {"first", "second", "other"}
    assert other.denies == (own["id"],)
    first.watch(end=labels_of(first.target))
    admin.update("security_group", listed["id"], provider_ports_remove=[ports[0]["id"]])
    assert told(*everyone) == set()


def test_a_new_port_gets_what_is_published_without_a_look_at_other_scopes(
    admin, tenant, database, told
):
    port = tenant.create_member()
    group = admin.create_provider_group(provider_scope="ports", provider_ports=[port["id"]], **DENY)
    assert Watcher("first", port).denies == (group["id"],)
    with statements(database) as seen:
        assert Watcher("second", port).denies == (group["id"],)
    assert not [query for query in seen if "fastsg_entries" in query]


def test_asking_again_changes_nothing(tenant, told):
    host = Watcher("host", tenant.create_member())
    assert not host.watch(labels_of(host.target)).updates
    assert host.check().differing == {}


def test_the_audit_finds_a_view_that_has_lost_a_label(tenant, told):
    host = Watcher("host", tenant.create_member())
    assert periodic_jobs.audit() == 0
    with store.transaction() as db:
        db.execute(watches.delete())
    assert periodic_jobs.audit() == 1
    assert host.check().differing.keys() == {view_of_host("host")}


def test_a_forgotten_hosts_labels_go_and_it_can_start_over(admin, tenant, told):
    port = tenant.create_member()
    group = admin.create_provider_group(provider_scope="ports", provider_ports=[port["id"]], **DENY)
    host = Watcher("host", port)
    with store.transaction() as db:
        long_ago = db.scalar(sa.select(hosts.c.seen_at)).replace(year=2000)
        db.execute(hosts.update().values(seen_at=long_ago))
        db.execute(sets.update().values(used_at=long_ago))
    # One round forgets the host, and the next its sets.
    for _ in range(2):
        periodic_jobs.collect()
    with store.transaction() as db:
        assert not db.execute(sa.select(watches)).all()
    assert not host.watch(labels_of(host.target)).updates
    assert Watcher("host", port).denies == (group["id"],)


def test_hosts_views_that_are_too_much_for_one_broadcast_are_cast_apart(
    admin, tenant, sent, monkeypatch
):
    port = tenant.create_member()
    for number in range(2):
        Watcher(f"host{number}", port)
    admin.create_provider_group(provider_scope="project", project_id=tenant.project, **DENY)
    publisher.publish()
    monkeypatch.setattr(messages, "MANY_HOSTS", 2)
    for most, casts in ((2, 1), (1, 2)):
        client = mock.Mock()
        monkeypatch.setattr(notifier, "_client", lambda pid, client=client: client)
        monkeypatch.setattr(notifier, "_MOST_VIEW_ENTRIES", most)
        notifier._cast_updates(sent[-1])
        assert client.prepare.call_count == casts
