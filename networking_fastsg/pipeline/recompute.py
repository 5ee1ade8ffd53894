"""Works all flows out afresh beside the live ones, a slice at a time, and compares the two.

Both start from the replica and the ports of one moment, so any difference is a fault in fastsg.
"""

import sys
from collections.abc import Generator

from networking_fastsg.model.sets import id_of
from networking_fastsg.pipeline.flow_state import read_back
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flow_state.read_back import Remote
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.groups.flow_set import Stage
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.planner import Limits, Planner, PlannerInputs
from networking_fastsg.pipeline.problems import Problems
from networking_fastsg.pipeline.sync.replica import HeldSet, Replica

_PORTS_PER_STEP = 50


def is_possible(live: Planner) -> bool:
    """Returns False while flows of an earlier run are in use, since nothing says what they should
    be.
    """
    return live.is_gate_closed and not live.ports.lacks_scopes and live.inherited_flows.is_used_up


def differences(
    live: Planner, desired: DesiredFlows, inputs: PlannerInputs, now: float
) -> Generator[None, None, set[bytes]]:
    """Returns the keys that differ. The first step copies all that it needs."""
    flows, unsettled = dict(desired.flows), _unsettled(live, set())
    ports = [wiring.port for wiring in live.ports.wired.values()]
    replica, afresh = Replica(lambda *_: None), DesiredFlows()
    replica.sets = {name: HeldSet(set(it.entries)) for name, it in inputs.replica.sets.items()}
    # The budget goes by what came first, so what it has refused is left out of the comparison.
    copied = PlannerInputs(replica, inputs.views, lambda _: None, set(inputs.unavailable))
    fresh = Planner(copied, Limits(0, sys.maxsize), afresh, Problems())
    fresh.expected = dict(live.expected)
    fresh.take_over({}, live.settings, is_forwarding=False)
    for start in range(0, len(ports) or 1, _PORTS_PER_STEP):
        yield
        for port in ports[start : start + _PORTS_PER_STEP]:
            fresh.ports.wire(port, now)
        fresh.settle(now)
    while fresh.work(now) or fresh.load(now):
        afresh.take_previous()
        yield
    unsettled = _unsettled(fresh, unsettled)
    differing = map(Flow._make, flows.items() ^ afresh.flows.items())
    return {flow.key for flow in differing if _owner(flow) not in unsettled}


def _owner(flow: Flow) -> object:
    owner = group_lookup.grant_owner(flow.key)
    return read_back.user_of(owner) if owner else read_back.owner_of(flow)


def _unsettled(planner: Planner, known: set[object]) -> set[object]:
    """Returns the ports, groups and sets that are on their way, and all that is needed only for
    those.
    """
    groups, flow_sets, ports = planner.groups, planner.set_loader.flow_sets, planner.ports
    late = [
        flow_set
        for flow_set in flow_sets.values()
        if not (flow_set.stage is Stage.ON and flow_set.is_current) or flow_set.over_budget
    ]
    group_ids = groups.held.union(groups.broken, *(flow_set.reach.groups for flow_set in late))
    owners = set(known)
    for port_id, wiring in ports.wired.items():
        used = wiring.wanted.groups | ports.current_lookups(wiring).groups
        if port_id in ports.behind or port_id in ports.waiting or used & group_ids:
            owners |= {wiring.port.ofport, wiring.port.place.uplink}
            owners |= ports.current_lookups(wiring).groups - wiring.wanted.groups
    owners |= group_ids
    for flow_set in {*late, *(it for it in flow_sets.values() if it.reach.groups & owners)}:
        name, direction = flow_set.key
        owners.add(Remote(id_of(name), direction) if direction else id_of(name))
        owners.update(
            map(read_back.user_of, filter(None, map(group_lookup.grant_owner, flow_set.inherited)))
        )
    return owners
