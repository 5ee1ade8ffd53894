"""The line that each change of provider policy leaves in the server's log."""

import json

import pytest

from networking_fastsg.server.api import change_log
from tests.fixtures.rest import refusal

DENY = {"provider_action": "deny", "provider_priority": 5, "provider_scope": "cloud"}


@pytest.fixture
def changes(admin, monkeypatch):
    """Returns the changes of the one line that has been logged since the last call, if any."""
    lines = []
    monkeypatch.setattr(change_log.LOG, "info", lambda text, line: lines.append(text % line))

    def take(object_id=None):
        if not lines:
            return None
        [line] = lines
        assert lines.pop().isprintable()
        logged = json.loads(line.removeprefix("Provider policy changed: "))
        assert (logged["user_id"], logged["project_id"]) == ("user", admin.project)
        assert logged["request_id"].startswith("req-")
        assert object_id in (None, logged.get("security_group_id"), logged.get("address_group_id"))
        return logged["changes"]

    return take


def test_each_change_of_a_provider_group_is_one_line_with_old_and_new(admin, changes):
    group = admin.create_provider_group(name="one\nERROR forged", **DENY)
    made = changes(group["id"])
    assert made["name"] == {"old": None, "new": "one\nERROR forged"}
    assert made["provider_scope"] == {"old": None, "new": "cloud"}

    change = {"provider_mode": "audit", "description": "why", "provider_exempt_projects": ["p"]}
    admin.update("security_group", group["id"], **change)
    assert changes(group["id"]) == {
        "provider_mode": {"old": "enforce", "new": "audit"},
        "description": {"old": "", "new": "why"},
        "provider_exempt_projects": {"added": ["p"]},
    }
    admin.update("security_group", group["id"], **change)
    assert changes() is None

    def rules(how):
        return [it["port_range_min"] for it in changes(group["id"])["security_group_rules"][how]]

    rule = admin.create_rule(group, "tcp", 25)
    assert rules("added") == [25]
    bulk = {"security_group_id": group["id"], "direction": "ingress", "protocol": "udp"}
    admin.create_many(
        "security_group_rule", [bulk | {"port_range_min": n, "port_range_max": n} for n in (1, 2)]
    )
    assert sorted(rules("added")) == [1, 2]
    admin.delete("security_group_rule", rule["id"])
    assert rules("removed") == [25]
    with refusal(409):
        admin.delete("security_group", group["id"])
    assert changes() is None
    admin.update("security_group", group["id"], provider_scope="none")
    assert changes() == {"provider_scope": {"old": "cloud", "new": "none"}}
    admin.delete("security_group", group["id"])
    assert sorted(rules("removed")) == [1, 2]


def test_a_list_is_logged_once_a_provider_rule_names_it(admin, changes):
    group = admin.create_provider_group(**DENY)
    changes()
    listed = admin.create("address_group", addresses=["192.0.2.1/32"])
    assert changes() is None
    admin.create_rule(group, remote_address_group_id=listed["id"])
    changes()
    many = [f"10.0.{n // 256}.{n % 256}/32" for n in range(300)]
    admin.change_addresses("add", listed, *many)
    added = changes(listed["id"])["addresses"]
    assert (len(added["added"]), added["more_added"]) == (200, 100)
    admin.change_addresses("remove", listed, "192.0.2.1/32")
    assert changes(listed["id"]) == {"addresses": {"removed": ["192.0.2.1/32"]}}


def test_a_quarantine_is_logged_and_a_tenants_group_is_not(admin, tenant, changes):
    own = tenant.create_group()
    tenant.create_rule(own, "tcp", 22)
    port = tenant.create_member(own)
    assert changes() is None
    group = admin.create_provider_group(
        **DENY | {"provider_scope": "ports", "provider_quarantine": True}
    )
    assert changes()["provider_quarantine"] == {"old": False, "new": True}
    for edit, how in (("provider_ports_add", "added"), ("provider_ports_remove", "removed")):
        admin.update("security_group", group["id"], **{edit: [port["id"]]})
        assert changes(group["id"]) == {"provider_ports": {how: [port["id"]]}}
