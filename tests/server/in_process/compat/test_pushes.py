"""Which of Neutron's objects are cast, and to which topics."""

import datetime
import uuid
from unittest import mock

import oslo_messaging
import pytest
import sqlalchemy as sa
from neutron.api.rpc.handlers import resources_rpc
from neutron.objects.ports import Port
from neutron.plugins.ml2 import ovo_rpc
from neutron_lib import constants, context
from neutron_lib.plugins import directory
from oslo_messaging.rpc import client

from networking_fastsg.model import messages
from networking_fastsg.server.compat import models, pushes
from tests.fixtures.rest import rule_body
from tests.server.in_process.api.test_stock_agents import report
from tests.server.in_process.base import statements

EVERY_STOCK_HOST = resources_rpc.resource_type_versioned_topic("Port")
FOR_STOCK = {"AddressGroup", "SecurityGroup", "SecurityGroupRule"}


@pytest.fixture
def cast(server, monkeypatch):
    """Gives the topics of the objects that a request pushes."""
    topics = []

    def note(caller, context, method, **arguments):
        if method == "push":
            if "stopped" in caller.target.topic:
                raise oslo_messaging.MessageDeliveryFailure("no exchange")
            topics.append(caller.target.topic)

    def of(request, *arguments, **keywords):
        topics.clear()
        request(*arguments, **keywords)
        return set(topics)

    monkeypatch.setattr(client._BaseCallContext, "cast", note)
    return of


def to(*hosts):
    return {EVERY_STOCK_HOST, *(messages.port_topic(Port.VERSION, it) for it in hosts)}


def of_ports(topics):
    return {it for it in topics if "-Port-" in it or it.startswith("fastsg-")}


def insert(database, model, *rows):
    with database.begin() as db:
        db.execute(model.__table__.insert(), rows)


@pytest.fixture
def port(admin):
    return admin.create_port(admin.create_network(), [], "one")


@pytest.fixture
def update(admin, port, cast):
    return lambda **fields: of_ports(cast(admin.update, "port", port["id"], **fields))


def test_a_port_goes_to_its_host_and_once_to_the_host_that_it_leaves(admin, cast, update):
    assert of_ports(cast(admin.create_port, admin.create_network(), [])) == to()
    assert update(name="a") == to("one")
    assert update(**{"binding:host_id": "Two"}) == to("one", "two")
    assert update(name="b") == to("two")
    assert update(**{"binding:host_id": ""}) == to("two")
    assert update(name="c") == to()


def test_a_migrating_port_goes_to_both_hosts(admin, port, database, cast, update):
    def migrate_to(host):
        nova = context.get_admin_context()
        change = {"port": {"binding:profile": {"migrating_to": host} if host else {}}}
        return of_ports(cast(directory.get_plugin().update_port, nova, port["id"], change))

    assert migrate_to("two") == to("one", "two")
    assert update(name="a") == to("one", "two")
    assert migrate_to(None) == to("one", "two")
    assert migrate_to(["no", "host"]) == to("one")

    inactive = {"port_id": port["id"], "host": "three", "status": "INACTIVE", "vif_type": "ovs"}
    insert(database, models.PortBinding, inactive)
    assert update(name="b") == to("one", "three")
    assert of_ports(cast(admin.delete, "port", port["id"])) == to("one", "three")


def test_a_subport_goes_where_its_parent_is(admin, port, database, update):
    parent, trunk_id = admin.create_port(admin.create_network(), [], "parents"), str(uuid.uuid4())
    with database.begin() as db:
        attribute = db.execute(
            sa.text("INSERT INTO standardattributes (resource_type) VALUES ('')")
        )
    trunk = {"id": trunk_id, "port_id": parent["id"], "standard_attr_id": attribute.lastrowid}
    insert(database, models.Trunk, trunk)
    segmentation = {"segmentation_type": "vlan", "segmentation_id": 7}
    insert(database, models.SubPort, {"trunk_id": trunk_id, "port_id": port["id"], **segmentation})
    assert update(name="a") == to("one", "parents")


def test_a_routers_port_goes_to_each_host_of_the_router(database, update):
    for host in ("standby", "other"):
        report(host, [], constants.AGENT_TYPE_L3)
    router_id = str(uuid.uuid4())
    with database.begin() as db:
        attribute = db.execute(
            sa.text("INSERT INTO standardattributes (resource_type) VALUES ('')")
        )
        router = {"id": router_id, "attribute": attribute.lastrowid}
        db.execute(
            sa.text("INSERT INTO routers (id, standard_attr_id) VALUES (:id, :attribute)"), router
        )
        agent_id = db.scalar(sa.select(models.Agent.id).filter_by(host="standby"))
    insert(database, models.RouterL3AgentBinding, {"router_id": router_id, "l3_agent_id": agent_id})
    assert update(device_id=router_id) == to("one", "standby")


def test_a_distributed_port_on_many_hosts_is_cast_once(port, database, update):
    def spread(hosts):
        fields = {"port_id": port["id"], "vif_type": "ovs", "status": "ACTIVE"}
        insert(database, models.DistributedPortBinding, *(fields | {"host": it} for it in hosts))

    spread(["two", "three"])
    assert update(name="a") == to("one", "two", "three")
    spread(map(str, range(messages.MANY_HOSTS)))
    assert update(name="b") == to(None)


def test_a_stopped_agent_keeps_a_port_from_no_other_host(port, database, update):
    fields = {"port_id": port["id"], "vif_type": "ovs", "status": "INACTIVE"}
    insert(database, models.PortBinding, *(fields | {"host": f"stopped{n}"} for n in range(20)))
    assert update(name="a") == to("one")


def test_stock_hosts_get_a_port_whose_own_hosts_cannot_be_found(update, monkeypatch):
    monkeypatch.setattr(pushes._Audience, "hosts_of_port", mock.Mock(side_effect=OSError))
    assert update(name="a") == to()


@pytest.fixture
def kinds_pushed(tenant, cast):
    def change_each():
        group = tenant.create_group()
        tenant.create_many("security_group_rule", [rule_body(group, n) for n in (1, 2)])
        tenant.create_rule(group, "tcp", 3)
        tenant.create("address_group", addresses=["192.0.2.1/32"])

    return lambda: {topic.split("-")[2] for topic in cast(change_each)}


def test_groups_are_pushed_only_while_a_stock_agent_may_listen(kinds_pushed, database):
    def last_reported(days):
        then = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=days)
        with database.begin() as db:
            db.execute(sa.update(models.Agent).values(heartbeat_timestamp=then))

    report("ours", ["qos", "fastsg"])
    report("ours", [], constants.AGENT_TYPE_L3)
    assert kinds_pushed() == set()
    report("stock", ["qos"])
    assert kinds_pushed() == FOR_STOCK
    last_reported(days=0.5)
    assert kinds_pushed() == FOR_STOCK
    last_reported(days=2)
    assert kinds_pushed() == set()
    report("unknown", [], "Some other agent")
    assert kinds_pushed() == FOR_STOCK


def test_a_stock_agent_that_is_deleted_while_it_runs_misses_nothing(kinds_pushed):
    plugin, admin = directory.get_plugin(), context.get_admin_context()
    for extensions, expected in ((["fastsg"], set()), ([], FOR_STOCK)):
        report("host", extensions)
        [agent] = plugin.get_agents(admin)
        plugin.delete_agent(admin, agent["id"])
        assert kinds_pushed() == expected


def test_a_group_that_nobody_wants_is_not_loaded(tenant, database):
    group = tenant.create("address_group", addresses=["192.0.2.1/32"])
    handler = ovo_rpc.OVOServerRpcInterface()._resource_handlers["address_group"]
    with statements(database) as seen:
        handler.dispatch_event(group["id"], context.get_admin_context().to_dict())
    assert seen
    assert not [query for query in seen if "address_" in query]


def test_an_agent_gets_a_group_only_once_its_changes_are_pushed(tenant, monkeypatch):
    group, pauses = tenant.create_group(), []

    def pull():
        asked = {"resource_type": "SecurityGroup", "filter_kwargs": {"id": [group["id"]]}}
        server = resources_rpc.ResourcesPullRpcCallback()
        return server.bulk_pull(context.get_admin_context(), version="1.0", **asked)

    monkeypatch.setattr(pushes, "time", mock.Mock(sleep=pauses.append))
    with pytest.raises(pushes.AgentNotRegistered):
        pull()
    assert sum(pauses) == 5
    monkeypatch.setattr(pushes, "time", mock.Mock(sleep=lambda _: report("stock", [])))
    assert len(pull()) == 1
