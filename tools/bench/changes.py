"""Measures of one change to a group, and of a restart that has one to catch up on."""

import functools
import time

from networking_fastsg.model import limits
from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox.api import Resource
from networking_fastsg.sandbox.waiting import wait_until
from tools.bench import plugging, usage
from tools.bench.neutron import NeutronStage
from tools.bench.packets import Knock, Stream
from tools.bench.plan import COARSE_INTERVAL, System
from tools.bench.stage import STRANGER, Record, Stage, timed

_FIRST_NEW_PORT = 30_000


def _counts_flow_mods(stage: Stage, trial: int, trials: int) -> bool:
    """True for the last trials only.

    Logging flow mods slows the switch, and the first change after a restart also has its sweep.
    """
    return trial >= trials - (1 if stage.system.polls else 2)


def member(stage: Stage, record: Record, members: int) -> None:
    """The visitor joins and leaves in turn."""
    stage.grow(min(members, limits.MAX_MEMBERS - 1))  # The visitor needs room.
    trials = stage.plan.trials_of(stage.system)
    if stage.system is System.IPTABLES_HYBRID and members == stage.plan.medium:
        trials *= 2  # Its time is mostly the phase of the poll, and here it has a target.
    with stage.watching_commits(), stage.line() as line:
        for trial in stage.phases(trials):
            knocks = stage.visitor, stage.resident
            count = _counts_flow_mods(stage, trial, trials)
            opens = not stage.visiting
            record(**stage.time_change(line, knocks, opens, stage.toggle_visitor, count))


def restart(stage: NeutronStage, record: Record, members: int, trials: int) -> None:
    """Times until the loop has processed every port, and a member added meanwhile gets in."""
    if stage.system.polls and stage.local_vms:
        stage.load(members)  # This restart is also how stock learns of the new members.
    else:
        stage.grow(members)
    with stage.line() as line:
        for _ in range(trials):
            stage.agent.kill()
            # A removal would not do: stock keeps a previous run's flows until a port next changes.
            newcomer = stage.load_members(stage.group, 1)
            with Stream(line, newcomer, stage.resident, COARSE_INTERVAL) as stream:
                stream.confirm(passing=False)
                received = usage.received_bytes(stage.compute.namespace)
                started = time.monotonic()
                stage.agent.launch()
                stage.needs_restart = False
                wait_until(lambda: "ports processed" in stage.agent.log(), "the first pass", 240)
                looped = time.monotonic()
                enforced = stream.edge(opens=True).when
            stage.settle()
            record(
                in_sync=max(looped, enforced) - started,
                enforced=enforced - started,
                bytes=usage.received_bytes(stage.compute.namespace) - received,
            )


def rule(stage: NeutronStage, record: Record) -> None:
    """Moves the local ports to a group of many rules, for good, and adds one rule at a time."""
    stage.populate()
    group = stage.api.create_group("rules")
    stage.cloud.bulk.rules(group, plugging.port_rules(stage.plan.rules))
    _move_local_ports(stage, group)
    control = Knock(STRANGER.source, plugging.FIRST_RULE_PORT)
    trials = stage.plan.trials_of(stage.system)
    with stage.line() as line:
        line.wait_filtering(control, STRANGER)
        stage.settle()
        with stage.watching_commits():
            for trial in stage.phases(trials):
                knock = Knock(STRANGER.source, _FIRST_NEW_PORT + trial)
                request = functools.partial(stage.api.create_rule, group, "udp", knock.port)
                change = functools.partial(timed, request)
                count = _counts_flow_mods(stage, trial, trials)
                record(**stage.time_change(line, (knock, control), True, change, count))
    plugging.plug_in_turn(stage, group, record, ("plug_to_active", "plug_server_cpu"))


def _move_local_ports(stage: NeutronStage, group: Resource) -> None:
    stage.agent.kill()
    stage.cloud.database.sql(
        "UPDATE securitygroupportbindings SET security_group_id = %s WHERE port_id IN %s",
        group["id"],
        [vm.id for vm in stage.local_vms],
    )
    stage.announce(SetKind.MEMBERS, [vm.port for vm in stage.local_vms])
    stage.restart_agent()
