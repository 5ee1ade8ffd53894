"""What version 0.1 stored opens whole after one migration, straight to the checkout."""

from tests.fixtures.rest import Caller
from tests.system.upgrade.rollout import released_api, schema_revisions
from tests.system.upgrade.stored import Stored
from tests.system.upgrade.versions import FIRST_RELEASE, Version

LATER_DEFAULTS = {"provider_action": "allow", "provider_priority": None, "provider_mode": "enforce"}
LATER_ATTRIBUTES = (*LATER_DEFAULTS, "provider_ports", "provider_priority_groups")


def test_its_data_is_whole_and_still_decides(current, tmp_path):
    first = Version.of_commit(FIRST_RELEASE, tmp_path)
    with released_api(first) as cloud:
        database, api = cloud.database, cloud.server.api
        admin = Caller(cloud.api.port, cloud.api.secret)
        tenant, exempt = admin.as_project("tenant"), admin.as_project("exempt")
        network = admin.create_network("10.0.0.0/24", shared=True, project_id=tenant.project)
        app = tenant.create_group("app")
        office = tenant.create("address_group", addresses=["192.0.2.0/25", "2001:db8::/64"])
        tenant.create_rule(app, "udp", 1, remote_group_id=app["id"])
        tenant.create_rule(app, "udp", 2, remote_address_group_id=office["id"])
        baseline = admin.create_provider_group(
            provider_scope="cloud", provider_exempt_projects=[exempt.project]
        )
        admin.create_rule(baseline, "udp", 3)
        pairs = [{"ip_address": "192.0.2.7"}]
        port = tenant.create_port(network, [app], allowed_address_pairs=pairs)
        left_out = exempt.create_port(network, [])
        stored = Stored(admin, tenant)
        before = stored.replies()
        assert first.is_run_by(api)
        assert "8b3f62e4d1a7" in schema_revisions(database)

        with api.down(gracefully=True):
            current.give_to(database)
            database.manage("--subproject", "networking-fastsg", "upgrade", "heads")
            current.give_to(api)
        assert current.is_run_by(api)
        assert schema_revisions(database) == current.migration_heads()

        assert stored.replies(without=LATER_ATTRIBUTES) == before
        assert admin.show("security_group", baseline["id"]).items() >= LATER_DEFAULTS.items()
        asked = {"direction": "ingress", "peer": "192.0.2.7", "protocol": "udp"}
        verdicts = [
            admin.verdict(at["id"], port=number, **asked)["verdict"]
            for at, number in ((port, 1), (port, 2), (port, 3), (port, 4), (left_out, 3))
        ]
        assert verdicts == ["allowed"] * 3 + ["dropped"] * 2
        admin.update("security_group", baseline["id"], provider_priority=5)
        assert tenant.show("port", port["id"])["provider_priority_groups"]
