"""A scope is refused while some host would ignore it."""

import datetime

import pytest
import sqlalchemy as sa
from neutron.db.models.agent import Agent
from neutron_lib import constants, context
from neutron_lib.plugins import directory
from oslo_config import cfg

from tests.fixtures.rest import refusal


def report(host, extensions, kind=constants.AGENT_TYPE_OVS):
    agent = {"binary": "agent", "host": host, "topic": "N/A", "agent_type": kind}
    directory.get_plugin().create_or_update_agent(
        context.get_admin_context(), {**agent, "configurations": {"extensions": extensions}}
    )


@pytest.fixture
def mixed(server, database):
    report("dead", [])
    with database.begin() as connection:
        connection.execute(
            sa.update(Agent).values(heartbeat_timestamp=datetime.datetime(2000, 1, 1))
        )
    report("converted", ["qos", "fastsg"])
    report("sriov", [], constants.AGENT_TYPE_NIC_SWITCH)
    report("old2", ["qos"])
    report("old1", [])


def test_live_stock_agents_are_named(admin, mixed):
    named = "would ignore the scope: old1, old2. Convert"
    with refusal(409, named):
        admin.create_provider_group(provider_scope="cloud")
    assert not admin.find("security_group", provider_class="provider")
    group = admin.create_provider_group()
    with refusal(409, named):
        admin.update("security_group", group["id"], provider_scope="project")
    for host in ("old1", "old2"):
        report(host, ["fastsg"])
    assert admin.create_provider_group(provider_scope="cloud")["provider_scope"] == "cloud"


def test_an_option_allows_it_and_a_scope_that_is_set_stays_editable(admin, mixed):
    cfg.CONF.set_override("allow_scope_with_stock_agents", True, "fastsg")
    group = admin.create_provider_group(provider_scope="cloud")
    cfg.CONF.clear_override("allow_scope_with_stock_agents", "fastsg")
    change = {"provider_scope": "cloud", "provider_exempt_projects": ["a"]}
    assert admin.update("security_group", group["id"], **change).items() >= change.items()
    admin.update("security_group", group["id"], provider_scope="none")
    with refusal(409, "old1, old2"):
        admin.update("security_group", group["id"], provider_scope="cloud")
