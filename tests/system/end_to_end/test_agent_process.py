"""How the agent starts, refuses to start, and sleeps."""

import contextlib

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec, ComputeSpec, Driver, wait_until
from tests.system.end_to_end.observing import PATIENCE, wait_shut

pytestmark = pytest.mark.long

# Longer than any test waits, so whatever happens was not found by polling.
NEVER = {"agent": {"polling_interval": 3600}}


@pytest.fixture(scope="module")
def cloud():
    with Cloud(CloudSpec(computes=[ComputeSpec(Driver.FASTSG, settings=NEVER)])) as running:
        yield running


def test_a_plugged_or_changed_port_does_not_wait_for_the_polling_loop(cloud, tenant):
    [home] = cloud.computes
    network = tenant.create_network("10.0.0.0/24")
    shut, web = tenant.create_group(), tenant.create_group()
    tenant.create_rule(web, "tcp", 80)
    client, server = (home.plug(tenant.create_port(network, [shut])) for _ in range(2))
    path = client.to(server, "tcp", 80)
    tenant.set_groups(server.port, [web])
    assert path.passes(PATIENCE)
    tenant.set_groups(server.port, [shut])
    wait_shut(path)

    ofport = home.ofport(server)
    assert home.switch.flows(f"reg5={ofport}")
    home.unplug(server)
    wait_until(lambda: not home.switch.flows(f"reg5={ofport}"), "the port's flows to go")


@contextlib.contextmanager
def configured(agent, settings):
    before, agent.settings = agent.settings, settings
    agent.kill()
    try:
        yield
    finally:
        agent.settings = before


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"agent": {"extensions": ""}}, "add fastsg to [agent] extensions"),
        ({"securitygroup": {"firewall_driver": "openvswitch"}}, "firewall_driver = fastsg"),
        ({"securitygroup": {"enable_security_group": False}}, "enable_security_group = true"),
        ({"agent": {"extensions": "fastsg,local_ip"}}, "beside the local_ip extension"),
    ],
)
def test_an_agent_that_would_not_filter_refuses_to_start(cloud, settings, named):
    agent = cloud.computes[0].agent
    with configured(agent, settings):
        assert named in agent.start_refused()
