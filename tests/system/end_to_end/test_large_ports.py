"""A project's ports outgrow the broker's messages. Older ports may be past the limits."""

import uuid

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec, wait_until
from tests.fixtures import logs
from tests.system.end_to_end.observing import PATIENCE

pytestmark = pytest.mark.long

MESSAGE_LIMIT = 256 * 1024
# In a message, one takes a little over 500 bytes.
OPTIONS_PER_MESSAGE = MESSAGE_LIMIT // 500


@pytest.fixture(scope="module")
def cloud():
    # An agent that waited out a refused reply would outlast the test.
    settings = {"DEFAULT": {"rpc_response_timeout": 3600}, "fastsg": {"sync_interval": 2}}
    made = Cloud(CloudSpec([ComputeSpec(settings=settings)]))
    made.broker.config["max_message_size"] = MESSAGE_LIMIT
    with made as running:
        yield running


@pytest.fixture
def site(cloud, tenant):
    """A door to a quiet VM, and four large VMs."""
    [home], network = cloud.computes, tenant.create_network("10.0.0.0/24")
    group, other = tenant.create_group(), tenant.create_group()
    tenant.create_rule(group, "udp", 53)
    ports = [tenant.create_port(network, [it]) for it in (group, *5 * [other])]
    quiet, client, *large = home.plug_many(ports)
    door = client.to(quiet, "udp", 53)
    assert door.passes(PATIENCE)
    return door, quiet, large


def change_unheard(cursor, vms):
    cursor.execute(
        "UPDATE standardattributes SET revision_number = revision_number + 1 "
        "WHERE id IN (SELECT standard_attr_id FROM ports WHERE id IN %s)",
        [[vm.id for vm in vms]],
    )


def add_options(cursor, vms, count):
    cursor.executemany(
        "INSERT INTO extradhcpopts (id, port_id, opt_name, opt_value, ip_version) "
        "VALUES (%s, %s, %s, %s, %s)",
        [(str(uuid.uuid4()), vm.id, n, "x" * 255, 4) for vm in vms for n in range(count)],
    )


def test_a_restart_does_not_wait_out_a_call_for_ports_that_only_fit_alone(cloud, site):
    [home], (door, _, large) = cloud.computes, site
    with home.agent.down(), cloud.database.transaction() as cursor:
        add_options(cursor, large, OPTIONS_PER_MESSAGE // 2)
    home.agent.wait_logged("ports processed")

    assert "Cannot read new ports together" in home.agent.log()
    assert not logs.lines_with(home.agent.log(), "Cannot wire")
    assert door.passes()


def test_a_port_that_fits_no_message_keeps_no_other_from_healing(cloud, site):
    [home], (door, quiet, large) = cloud.computes, site
    with cloud.database.transaction() as cursor:
        add_options(cursor, large[:2], OPTIONS_PER_MESSAGE)
        cursor.execute("DELETE FROM securitygroupportbindings WHERE port_id = %s", quiet.id)
        change_unheard(cursor, [quiet, *large])

    wait_until(lambda: not door.passes(), "the quiet port to lose its group", PATIENCE)
    assert "Cannot read ports again" in home.agent.log()
