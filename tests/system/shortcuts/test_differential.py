"""Two API servers on one database, with the shortcuts on and off, must not be told apart."""

import contextlib
import dataclasses
import difflib
import json

import pytest

from networking_fastsg.sandbox.server import ApiPort, Server
from networking_fastsg.server.compat.shortcuts import known
from tests.fixtures import logs
from tests.system.shortcuts import generated

SEED, STEPS = 3, 220


@contextlib.contextmanager
def server_with(cloud, shortcuts):
    """One worker, since each has its own past, and that decides where it shows `tenant_id`."""
    own = {"fastsg": {f"shortcut_{name}": shortcuts for name in known.NEUTRON_CODE}}
    spec = dataclasses.replace(cloud.spec, api_workers=1, settings={**cloud.spec.settings, **own})
    port, name = ApiPort(), f"-shortcuts-{shortcuts}"
    server = Server(spec, cloud.database, cloud.broker, cloud.identity, port, name)
    cloud.added_services.append(server.api)
    server.api.start()
    assert not logs.lines_with(server.api.log(), "in place of shortcut")
    yield server.admin
    server.api.kill()
    port.release()


@pytest.fixture
def stock_agent(cloud):
    """Without one, no group is sent."""
    fields = "agent_type = 'stand-in', host = 'stand-in', `binary` = '', topic = ''"
    times = ", ".join(f"{it} = UTC_TIMESTAMP()" for it in ("created_at", "started_at"))
    cloud.database.sql(
        f"INSERT INTO agents SET id = UUID(), {fields}, {times}, configurations = '{{}}', "
        "heartbeat_timestamp = UTC_TIMESTAMP()"
    )
    yield
    cloud.database.sql("DELETE FROM agents WHERE host = 'stand-in'")


@pytest.fixture
def admins(cloud, stock_agent):
    with server_with(cloud, shortcuts=True) as quick, server_with(cloud, shortcuts=False) as plain:
        yield quick, plain


def history(cloud, admin):
    """Each request with its reply, and with the objects that Neutron's agents were sent for it."""
    query = "SELECT resource_versions FROM agents WHERE host = %s AND agent_type LIKE 'Open%%'"
    [agent] = cloud.database.sql(query, cloud.computes[0].host)
    versions = json.loads(agent["resource_versions"])
    world, steps = generated.World(admin, SEED), []
    with cloud.broker.channel() as channel:
        queue = channel.queue_declare(exclusive=True).queue
        for kind in ("AddressGroup", "Port", "SecurityGroup", "SecurityGroupRule"):
            channel.exchange_declare(name := f"neutron-vo-{kind}-{versions[kind]}_fanout", "fanout")
            channel.queue_bind(queue, name, "")
        for _ in range(STEPS):
            request, reply = world.step()
            messages = iter(lambda: channel.basic_get(queue, no_ack=True), None)
            casts = [json.loads(json.loads(it.body)["oslo.message"])["args"] for it in messages]
            sent = [(cast["event_type"], it) for cast in casts for it in cast["resource_list"]]
            steps.append((request, reply, world.plain(sent)))
    return world, steps


def difference(request, ours, theirs):
    texts = (json.dumps(it, sort_keys=True, indent=0).splitlines() for it in (ours, theirs))
    lines = list(difflib.unified_diff(*texts, n=1, lineterm=""))[2:40]
    return lines and f"{request}: {' '.join(lines)}"


def with_sorted_rules(text):
    """Neutron leaves the order of a group's rules to the database."""

    def sort(item):
        if "id" in item:
            item.get("security_group_rules", []).sort(key=lambda rule: rule["id"])
        return item

    return json.loads(text, object_hook=sort)


def test_generated_requests_get_the_same_replies_and_messages(cloud, admins):
    (world, quick), (_, neutrons) = (history(cloud, it) for it in admins)
    found = [
        difference(ours[0], ours, theirs) for ours, theirs in zip(quick, neutrons, strict=True)
    ]
    for path in world.reads():
        for caller in world.callers:
            other = dataclasses.replace(caller, port=admins[1].port)
            ours, theirs = (json.dumps(generated.reply(it, "GET", path)) for it in (caller, other))
            ours = ours.replace(f":{caller.port}/", f":{other.port}/")
            found.append(difference(path, *map(with_sorted_rules, (ours, theirs))))
    found = "\n".join(filter(None, found))
    assert not found, found

    everything = json.dumps(neutrons)
    for met in (
        "already exists. Rule id",
        "Duplicate Security Group Rule in POST",
        "Quota exceeded",
        "disallowed by policy",
        "does not exist",
        "already exist in the address group",
        "not found in the address group",
        "AddressAssociation",
        "AllowedAddressPair",
        "ExtraDhcpOpt",
        '"belongs_to_default_sg": true',
    ):
        assert met in everything
    assert 0.35 < sum(not isinstance(reply, list) for _, reply, _ in neutrons) / STEPS < 0.8
