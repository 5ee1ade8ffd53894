"""A real server for the API tests. It starts as stock Neutron and is upgraded, as clouds are.

It is not the shared cloud, because the tests of the limits leave very large groups behind.
"""

from dataclasses import dataclass

import pytest

from networking_fastsg.sandbox import Cloud, CloudSpec
from tests.fixtures import list_races, rest
from tests.fixtures.upgrade_check import upgrade_check


@dataclass
class Upgrade:
    cloud: Cloud
    group: dict
    port: dict
    sharing: list
    address_group: dict
    checked_before: dict
    refusal: str
    schema_before: dict
    schema_after: dict


def _schema(database):
    names = [name for row in database.sql("SHOW TABLES") for name in row.values()]
    return {name: database.sql(f"SHOW CREATE TABLE `{name}`") for name in names}


@pytest.fixture(scope="package")
def upgrade():
    with Cloud(CloudSpec.stock(computes=1)) as cloud:
        group = cloud.api.create_group("old")
        cloud.api.create_rule(group, remote_group_id=group["id"])
        group = cloud.api.show("security_group", group["id"])
        port = cloud.api.create_port(cloud.api.create_network("192.0.2.0/24"), [group])
        cloud.api.update("port", port["id"], **{"binding:host_id": cloud.computes[0].host})
        network, pairs = cloud.api.create_network("10.0.0.0/24"), [{"ip_address": "10.0.0.200"}]
        sharing = [
            cloud.api.create_port(network, [], allowed_address_pairs=pairs) for _ in range(2)
        ]
        address_group = cloud.api.create("address_group", addresses=["192.0.2.1/32"])
        misspelled = f"address-groups/{address_group['id'].upper()}/add_addresses"
        cloud.api.request("PUT", misspelled, {"addresses": ["0.0.0.0/0"]})
        address_group = cloud.api.show("address_group", address_group["id"])

        # Only the API is needed from here on.
        cloud.computes[0].agent.kill()
        cloud.server.kill()
        # Or the stock agent would count as alive for a while, and scopes would be refused.
        cloud.database.sql("UPDATE agents SET heartbeat_timestamp = '2000-01-01'")
        checked = upgrade_check(cloud, fastsg={"project_flow_budget": 1})
        cloud.server.fastsg = True
        # Its database is as Kolla leaves it: only the listed subproject, neutron, is migrated.
        # Not the API: gunicorn would respawn its refusing worker for ever.
        refusal = cloud.server.rpc.start_refused(timeout=60)
        before = _schema(cloud.database)
        cloud.database.manage("upgrade", "heads")
        after = _schema(cloud.database)
        cloud.server.api_workers = 2  # For requests that race.
        cloud.server.settings = list_races.WITH_TRUNKS
        cloud.server.api.start()
        yield Upgrade(cloud, group, port, sharing, address_group, checked, refusal, before, after)


@pytest.fixture
def api_cloud(upgrade):
    return upgrade.cloud


@pytest.fixture
def admin(api_cloud):
    return rest.Caller(api_cloud.api.port, api_cloud.api.secret, rest.new_project())


@pytest.fixture
def tenant(admin):
    return admin.as_project(rest.new_project())
