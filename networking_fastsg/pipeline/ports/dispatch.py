"""Builds the flows that name a port's groups, as far as they fit within the switch's lookups."""

from collections.abc import Iterable

from networking_fastsg.model import limits
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.flows import connections, priorities, unfiltered_ports
from networking_fastsg.pipeline.gate.forwarding import flooding
from networking_fastsg.pipeline.gate.quarantine import sealing
from networking_fastsg.pipeline.groups.activation import Groups
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.ports import lookup_limit
from networking_fastsg.pipeline.ports.lookup_limit import RankedLookups
from networking_fastsg.pipeline.ports.port import Wiring
from networking_fastsg.pipeline.problems import Problem, Problems


def steps(wiring: Wiring, groups: Groups, direction: Direction) -> RankedLookups:
    if wiring.closed:
        return lookup_limit.CLOSED
    ranks = dict(wiring.in_force.steps)
    return lookup_limit.of(_remotes(groups, ranks, direction), ranks, groups.broken)


def plain(wiring: Wiring, groups: Groups, direction: Direction) -> list[str]:
    remotes = _remotes(groups, wiring.in_force.plain | wiring.old_groups, direction)
    providers = set(filter(groups.is_provider, remotes))
    return lookup_limit.plain_after(steps(wiring, groups, direction), remotes, providers)


def flows(
    wiring: Wiring, groups: Groups, desired: DesiredFlows, problems: Problems
) -> tuple[Flow, ...]:
    port = wiring.port
    denied = lookup_limit.of_frames_without_ip(steps(wiring, groups, Direction.INGRESS), desired)
    found = [wiring.owner_flow, *flooding.copy_flows(port.ofport, port.is_filtered, *denied)]
    found += sealing.port_flows(
        port.place, port.addresses, wiring.in_force.steps, wiring.closed, port.migrating_in
    )
    for direction in Direction:
        fitting, ranked = plain(wiring, groups, direction), steps(wiring, groups, direction)
        if wiring.has_steps:
            found.append(
                priorities.port_flow(direction, port.ofport, ranked.steps, ranked.denies_rest)
            )
        if port.is_filtered:
            stateless = set(filter(groups.is_stateless, fitting))
            found += connections.dispatch(direction, port.ofport, fitting, stateless)
        elif wiring.has_steps:
            found += unfiltered_ports.dispatch(direction, port.ofport)
        if left_out := [*ranked.past_limit, *sorted(wiring.in_force.plain.difference(fitting))]:
            need = f"needs more than {limits.MAX_LOOKUPS_PER_PORT} lookups for {direction}"
            effect = "drop all that reaches them" if ranked.denies_rest else "allow it nothing"
            text = f"Port {port.id} {need}: these groups {effect}: {', '.join(left_out)}"
            problems.note((port.id, direction), Problem(text, left_out, f"A port {need}"))
        else:
            problems.clear((port.id, direction))
    return tuple(found)


def _remotes(groups: Groups, group_ids: Iterable[str], direction: Direction) -> dict[str, int]:
    return {it: len(groups.remotes(it, direction)) for it in group_ids}
