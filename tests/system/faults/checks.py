"""What the fault tests share."""

import contextlib
import itertools
import os
import time

from networking_fastsg.pipeline.flow_state.desired import SLICE
from networking_fastsg.pipeline.flows.tables import GRANT_TABLES, TABLES
from networking_fastsg.sandbox import wait_until
from tests.fixtures import logs
from tests.fixtures.controls import throttled
from tools.soak.comparison import wait_right
from tools.soak.scene import describe_loss

LONG = os.environ.get("FASTSG_FAULTS") == "long"

MEMBER_TABLE = TABLES["ingress"].member

udp_ports = itertools.count(8000)


class Door:
    """A UDP port of its own from the client to a VM, and the rule that opens it."""

    def __init__(self, scene, vm=None, group=None):
        self.port = next(udp_ports)
        self.path = scene.client.to(vm or scene.server, "udp", self.port)
        self._scene, self._group = scene, group or scene.group

    def grant(self, **fields):
        self.rule = self._scene.cloud.api.create_rule(self._group, "udp", self.port, **fields)
        return self

    def open(self):
        assert self.grant().path.passes(timeout=60)
        return self

    def revoke(self):
        self._scene.cloud.api.delete("security_group_rule", self.rule["id"])

    def is_shut(self):
        return not self.path.passes(timeout=0.5)


class Change:
    """One revocation and one grant, to be made during a fault."""

    def __init__(self, scene):
        self.revoked, self.granted = Door(scene).open(), Door(scene)

    def make(self):
        self.revoked.revoke()
        self.granted.grant()

    def is_in_force(self):
        return self.granted.path.passes(timeout=30) and self.revoked.is_shut()


@contextlib.contextmanager
def guarded(scene):
    """No forbidden packet passes during the block, and allowed ones do at its end."""
    with scene.watched() as watch:
        watch.new.first_passed()
        yield watch
        for traffic in (watch.established, watch.new):
            traffic.first_passed(after=time.monotonic(), timeout=180)
    assert watch.forbidden.probes
    assert watch.leaked == 0


@contextlib.contextmanager
def hitless(scene):
    """Also, no allowed packet is lost, and no flow is right only thanks to the periodic repair."""
    mark = scene.home.agent.log_mark()
    with guarded(scene) as watch:
        yield
    assert watch.lost == 0, watch.describe_loss()
    assert not logs.lines_with(scene.home.agent.log(mark), "Repairing")


@contextlib.contextmanager
def tunnels_kept(scene):
    """No packet on VXLAN is lost. No device may come or go meanwhile."""
    assert scene.tunnelled.passes(timeout=60)
    with scene.tunnelled.traffic(patience=10) as traffic:
        yield
    assert traffic.probes
    assert not traffic.lost, describe_loss(traffic.lost)


def wait_swept(scene):
    wait_until(lambda: not scene.home.switch.flows("cookie=0x57a1e/-1"), "the sweep", 120, 0.3)


def plug(scene, groups=None, **options):
    port = scene.cloud.api.create_port(scene.network, groups or [scene.group])
    return scene.home.plug(port, **options)


def remove(scene, *vms):
    scene.home.unplug(*vms)
    for vm in vms:
        scene.cloud.api.delete("port", vm.id)


def sweep(scene):
    """Plugs a VM, and waits until the restarted agent's sweep has taken a stale flow."""
    vm = plug(scene)
    wait_swept(scene)
    remove(scene, vm)
    wait_right(scene.cloud)


def leave_stale_flow(scene):
    flow = "cookie=0x57a1e,table=60,priority=1,dl_src=02:00:00:00:00:01,actions=drop"
    scene.home.switch.ofctl("add-flow", "br-int", flow)


def waiting(cloud, statement):
    """The ids of the database connections that are held up in a statement."""
    query = "SELECT id FROM information_schema.processlist WHERE info LIKE %s AND time_ms > 200"
    return {row["id"] for row in cloud.database.sql(query, f"{statement}%")}


def grants(mods):
    """The flow mods for rules and members."""
    return [mod for mod in mods if mod.table in GRANT_TABLES]


@contextlib.contextmanager
def in_mid_bundle(scene):
    """Starts a change of thousands of flows. The block runs when the switch has had a part."""
    cloud, switch, size = scene.cloud, scene.home.switch, 5000
    addresses = cloud.api.create("address_group")["id"]
    with cloud.database.transaction() as cursor:
        cursor.executemany(
            "INSERT INTO address_associations (address, address_group_id) VALUES (%s, %s)",
            [(f"172.16.{n // 256}.{n % 256}/32", addresses) for n in range(size)],
        )
    door = Door(scene)
    with switch.flow_mods() as mods, throttled(switch):
        door.grant(remote_address_group_id=addresses)

        def members():
            return [mod for mod in mods if mod.table == MEMBER_TABLE]

        # Not the rule, which goes ahead and waits for its addresses.
        wait_until(members, "the start of the bundle", 120)
        yield door
        assert len(members()) < size


def has_only_whole_slices(scene, door, before):
    """Of the load of `in_mid_bundle`, which is then not switched on."""
    switch = scene.home.switch
    added = len(switch.flows(f"table={MEMBER_TABLE}")) - len(before)
    looked_up = switch.flows(f"table={TABLES['ingress'].by_headers.group}")
    its_end = door.rule["remote_address_group_id"][-12:]
    return added % SLICE == 0 and not any(its_end in flow for flow in looked_up)
