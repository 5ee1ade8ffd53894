"""What tox runs on each Neutron release, with the package installed from a wheel."""

from networking_fastsg.pipeline.flows.tables import TABLES
from networking_fastsg.sandbox import wait_until
from networking_fastsg.sandbox.computes.ctl import fastsg_ctl
from tests.fixtures import logs
from tests.system.end_to_end.observing import assert_joins_many_hosts

PATIENCE = 60


def test_members_and_a_scope(cloud):
    [home], admin, tenant = cloud.computes, cloud.api, cloud.api.as_project("tenant")
    baseline = admin.create_group(provider_class="provider", provider_scope="cloud")
    admin.create_rule(baseline, "tcp", 9100)
    network = tenant.create_network("10.0.0.0/24")
    app, outside = tenant.create_group(), tenant.create_group()
    tenant.create_rule(app, "tcp", 80, remote_group_id=app["id"])
    server, client = home.plug_many([tenant.create_port(network, [g]) for g in (app, outside)])
    web = client.to(server, "tcp", 80)
    assert client.to(server, "tcp", 9100).passes(PATIENCE)
    assert not web.passes()

    home.wait_quiet()
    with home.switch.flow_mods() as mods:
        tenant.set_groups(client.port, [app])
        assert web.passes(PATIENCE)
    assert [mod.table for mod in mods].count(TABLES["ingress"].member) == 1
    tenant.set_groups(client.port, [outside])
    wait_until(lambda: not web.passes(), "the member to be shut out")

    assert_joins_many_hosts(cloud, home, app, lambda: tenant.create_port(network, [app]))

    wait_until(lambda: tenant.status(app)["status"] == "applied", "the group to be applied")
    assert fastsg_ctl(home, "verify").returncode == 0
    assert home.switch.vsctl("get", "Controller", "br-int", "max_backoff").strip() == "1000"
    assert not logs.errors(home.agent.log())
    assert not logs.lines_with(home.agent.log(), "Cannot wire")
