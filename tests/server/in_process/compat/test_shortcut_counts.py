"""With the shortcuts a request reads no more for a large group than for a small one."""

import contextlib
import importlib.metadata
import re
import shutil
import uuid
from pathlib import Path
from unittest import mock

import neutron
import pytest
import sqlalchemy as sa
from neutron.api.rpc.handlers import resources_rpc
from neutron_lib.db import resource_extend
from neutron_lib.db.standard_attr import StandardAttribute
from oslo_config import cfg

from networking_fastsg.server.compat import shortcuts
from networking_fastsg.server.compat.models import AddressAssociation, SecurityGroupRule
from networking_fastsg.server.compat.shortcuts import known
from networking_fastsg.server.diagnosis import metrics
from networking_fastsg.server.upgrade_checks import configuration
from tests.fixtures.rest import refusal, rule_body
from tests.server.in_process.api.test_stock_agents import report

GROUP, RULE = "security_group", "security_group_rule"


@contextlib.contextmanager
def rows_read(database):
    """The number of rows that each SELECT gives."""
    counts = []

    def count(connection, cursor, statement, parameters, *rest):
        if statement.startswith("SELECT"):
            counts.append(len(cursor.connection.execute(statement, parameters).fetchall()))

    sa.event.listen(database, "before_cursor_execute", count)
    try:
        yield counts
    finally:
        sa.event.remove(database, "before_cursor_execute", count)


def fill(database, group, count):
    """Half of the rules differ only in their port, and half only in their prefix."""
    owner = {"security_group_id": group["id"], "project_id": group["project_id"]}
    standard, rows = StandardAttribute.__table__, []
    with database.begin() as db:
        first = 1 + db.scalar(sa.func.max(standard.c.id).select())
        for n in range(count):
            port, prefix = (1000 + n, None) if n % 2 else (22, f"10.{n // 256}.{n % 256}.0/24")
            row = rule_body(group, port, ethertype="IPv4", remote_ip_prefix=prefix, **owner)
            rows.append(row | {"id": str(uuid.uuid4()), "standard_attr_id": first + n})
        db.execute(
            standard.insert(), [{"id": it["standard_attr_id"], "resource_type": ""} for it in rows]
        )
        db.execute(SecurityGroupRule.__table__.insert(), rows)


@pytest.fixture
def no_quota(server):
    cfg.CONF.set_override("quota_security_group_rule", -1, group="QUOTAS")


def costs(database, tenant, group):
    network, lobby = tenant.create_network(), tenant.create_group()
    found = {}

    def measure(name, request):
        with rows_read(database) as counts:
            reply = request()
        found[name] = len(counts), sum(counts)
        return reply

    def duplicate():
        with refusal(409, "already exists"):
            tenant.create_rule(group, "6", 22, remote_ip_prefix="0.0.0.0/0")

    rule = measure("create a rule", lambda: tenant.create_rule(group, "tcp", 22))
    measure("refuse a duplicate", duplicate)
    measure("delete a rule", lambda: tenant.delete(RULE, rule["id"]))
    measure(
        "create a bulk", lambda: tenant.create_many(RULE, [rule_body(group, n) for n in (1, 2)])
    )
    port = measure("create a port", lambda: tenant.create_port(network, [group]))
    measure("update a port", lambda: tenant.set_groups(port, [group, lobby]))
    measure("list names", lambda: tenant.find(GROUP, id=group["id"], fields="name"))
    return found


@pytest.mark.parametrize(("name", "rules"), [("default", 1_000), ("large", 10_000 - 10)])
def test_changes_read_no_more_in_a_large_group(no_quota, admin, database, name, rules):
    def of_project(project, count):
        tenant = admin.as_project(project)
        [default] = tenant.find(GROUP)
        fill(database, group := default if name == "default" else tenant.create_group(), count)
        return costs(database, tenant, group)

    assert of_project("large", rules) == of_project("small", 2)


def test_showing_and_listing_take_a_constant_number_of_queries(no_quota, tenant, database):
    def queries(count):
        fill(database, group := tenant.create_group(), count)
        with rows_read(database) as counts:
            shown = tenant.show(GROUP, group["id"])
            [listed] = tenant.find(GROUP, id=group["id"])
            rules = tenant.find(RULE, security_group_id=group["id"])
        assert len(shown[f"{RULE}s"]) == len(listed[f"{RULE}s"]) == len(rules) == count + 2
        return len(counts)

    assert queries(200) == queries(2)


def test_a_bulk_takes_a_constant_number_of_queries_and_few_messages(no_quota, tenant, database):
    report("stock", [])

    def cost(count):
        group = tenant.create_group()
        rules = [rule_body(group, n + 1, remote_group_id=group["id"]) for n in range(count)]
        with mock.patch.object(resources_rpc.ResourcesPushRpcApi, "push") as push:
            with rows_read(database) as counts:
                created = tenant.create_many(RULE, rules)
            sent = [rule.id for call in push.call_args_list for rule in call.args[1]]
        assert tenant.show(GROUP, group["id"])["revision_number"] > group["revision_number"]
        assert sorted(sent) == sorted(rule["id"] for rule in created)
        return len(counts), push.call_count

    assert cost(300) == (cost(3)[0], 2)


def test_changing_an_address_makes_no_object_for_the_others(tenant, database):
    group = tenant.create("address_group")
    rows = [{"address_group_id": group["id"], "address": f"10.0.0.{n}/32"} for n in range(200)]
    with database.begin() as db:
        db.execute(AddressAssociation.__table__.insert(), rows)
    loaded = mock.Mock()
    sa.event.listen(AddressAssociation, "load", listener := lambda *args: loaded())
    try:
        assert len(tenant.change_addresses("add", group, "10.1.0.0/24")["addresses"]) == 201
        assert len(tenant.change_addresses("remove", group, "10.0.0.7/32")["addresses"]) == 200
    finally:
        sa.event.remove(AddressAssociation, "load", listener)
    assert loaded.call_count == 1


def test_each_option_gives_the_work_back_to_neutron(no_quota, tenant, database):
    fill(database, group := tenant.create_group(), 100)
    network = tenant.create_network()
    for name, request in (
        ("port_groups", lambda: tenant.create_port(network, [group])),
        ("rule_writes", lambda: tenant.create_rule(group, "udp", 1)),
        ("group_reads", lambda: tenant.find(GROUP, id=group["id"], fields="name")),
    ):
        cfg.CONF.set_override(f"shortcut_{name}", False, group="fastsg")
        with rows_read(database) as counts:
            request()
        assert sum(counts) > 100, name
        cfg.CONF.clear_override(f"shortcut_{name}", group="fastsg")


def test_another_add_ons_extension_still_gets_whole_rows(tenant, monkeypatch):
    def extend(reply, row):
        reply["description"] = row.standard_attr.resource_type

    group = tenant.create_group()
    functions = resource_extend._resource_extend_functions
    monkeypatch.setitem(functions, f"{RULE}s", [*functions[f"{RULE}s"], extend])
    for shown in (tenant.show(GROUP, group["id"]), *tenant.find(GROUP, id=group["id"])):
        assert {rule["description"] for rule in shown[f"{RULE}s"]} == {"securitygrouprules"}


@pytest.fixture
def skipped(monkeypatch):
    """Starts the shortcuts afresh, and gives the reason of each that was left out."""

    def register():
        with mock.patch.multiple(
            shortcuts, LOG=mock.DEFAULT, _replace=mock.DEFAULT, db_api=mock.DEFAULT
        ) as seen:
            monkeypatch.setattr(shortcuts, "_installed", set())
            shortcuts.register()
        reasons = dict(call.args[1:] for call in seen["LOG"].warning.call_args_list)
        used = {call.args[0] for call in seen["_replace"].call_args_list}
        assert used == known.NEUTRON_CODE.keys() - reasons.keys()
        return reasons

    return register


def test_an_unknown_release_runs_neutrons_code_and_says_so(skipped, monkeypatch):
    assert skipped() == {}
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "30.0.0")
    assert skipped() == dict.fromkeys(
        known.NEUTRON_CODE, "it has not been tested with Neutron 30.0.0"
    )


def test_the_check_and_the_metrics_show_what_has_fallen_back(server, monkeypatch):
    def shown():
        *_, gauge = metrics.CloudCollector().collect()
        checked = re.findall(r"shortcut_(\w+)", " ".join(configuration.unused_shortcuts()))
        assert checked == [it.labels["name"] for it in gauge.samples if it.value]
        return checked

    assert shown() == []
    monkeypatch.setitem(known.DIGESTS, "rule_bulks", "")
    assert shown() == ["rule_bulks"]
    cfg.CONF.set_override("shortcut_rule_bulks", False, group="fastsg")
    assert shown() == []


def test_a_fix_to_a_replaced_method_is_never_bypassed(skipped, monkeypatch, tmp_path):
    for file in {file for files in known.NEUTRON_CODE.values() for file in files}:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(neutron.__file__).parent / file, tmp_path / file)
    patched = tmp_path / "db/address_group_db.py"
    patched.write_text(patched.read_text().replace("ag.update()", "ag.check_and_update()"))
    monkeypatch.setattr(neutron, "__file__", str(tmp_path / "__init__.py"))
    [(name, reason)] = skipped().items()
    assert name == "address_groups"
    assert "the code that it replaces is new" in reason
