"""The commands for traffic records and for the usage of rules."""

import datetime

import pytest

from networking_fastsg.cli import traffic
from networking_fastsg.client import api
from networking_fastsg.sandbox import wait_until
from tests.cli.test_client import openstack, succeed
from tests.system.end_to_end.observing import PATIENCE


def test_records_and_usage_are_printed_with_names(cloud, admin, project, scoped, applied):
    project.api.create_rule(project.group, "udp", 25, description="mail")
    client, server = (host.plug(project.port()) for host in cloud.computes)
    admin.update("port", server.id, name="relay")
    audit = {"provider_action": "deny", "provider_priority": 1, "provider_mode": "audit"}
    group = scoped("project", name=f"audit-{project.id}", project_id=project.id, **audit)
    admin.create_rule(group, "udp", 25, description="no mail\x1b[2J")
    applied(group)
    path = client.to(server, "udp", 25)
    wait_until(
        lambda: path.passes() and admin.traffic(security_group_id=group["id"])["records"],
        "a record",
    )
    words = f"security group traffic list --group {group['name']} --since 1h"
    printed = openstack(admin, words)
    for name in ("relay", group["name"], r"no mail\x1b[2J", client.address(), "audited"):
        assert f" {name} " in printed.stdout
    assert "These records start at" in printed.stderr
    [row] = succeed(admin, f"{words} --by port -f json")
    assert (row["Port"], row["Project"]) == (server.id, project.id)

    wait_until(
        lambda: any(it["last_matched_at"] for it in admin.usage(group)["rules"]), "a use", PATIENCE
    )
    words = f"security group usage show {project.group['id']}"
    rows = succeed(project.api, f"{words} -f json")
    assert [it["Description"] for it in rows if it["Last Matched"] and it["Ports"] != "any"] == [
        "mail"
    ]
    too_early = openstack(project.api, f"{words} --unused-for 30d")
    assert too_early.returncode == 1
    assert "No rule is sure to be unused for so long" in too_early.stderr


def test_only_a_rule_that_is_sure_to_be_unused_is_listed_as_such():
    since = datetime.datetime(2031, 6, 1, tzinfo=datetime.UTC)
    rules = {
        "never": ("2031-01-01T00:00:00Z", None),
        "long ago": ("2031-01-01T00:00:00Z", "2031-05-31T22:00:00Z"),
        "perhaps since": ("2031-01-01T00:00:00Z", "2031-05-31T23:30:00Z"),
        "too young": ("2031-06-02T00:00:00Z", None),
    }
    usage = {"since": "2031-01-01T00:00:00Z", "may_lag": 4200, "unsure": False, "causes": []}
    usage["rules"] = [
        {"id": name, "created_at": born, "last_matched_at": at}
        for name, (born, at) in rules.items()
    ]
    assert [it["id"] for it in traffic.unused(usage, since)] == ["never", "long ago"]
    with pytest.raises(api.Error, match="A host is silent"):
        traffic.unused(usage | {"unsure": True, "causes": ["A host is silent"]}, since)
