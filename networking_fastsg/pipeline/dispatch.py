"""The flows that name a port's groups, as far as they fit within the switch's lookups."""

from collections.abc import Iterable

from networking_fastsg.model import limits
from networking_fastsg.model.rules import Direction
from networking_fastsg.pipeline import connections, open_ports, order, ranking
from networking_fastsg.pipeline.gate import flooding, sealing
from networking_fastsg.pipeline.groups import Groups
from networking_fastsg.pipeline.ledger import Ledger
from networking_fastsg.pipeline.openflow import Flow
from networking_fastsg.pipeline.order import Order
from networking_fastsg.pipeline.problems import Problem, Problems
from networking_fastsg.pipeline.wiring import Wiring


def steps(wiring: Wiring, groups: Groups, direction: Direction) -> Order:
    if wiring.closed:
        return order.CLOSED
    ranks = dict(wiring.in_force.steps)
    return order.of(_remotes(groups, ranks, direction), ranks, groups.broken)


def plain(wiring: Wiring, groups: Groups, direction: Direction) -> list[str]:
    remotes = _remotes(groups, wiring.in_force.plain | wiring.old_groups, direction)
    providers = set(filter(groups.is_provider, remotes))
    return order.plain_after(steps(wiring, groups, direction), remotes, providers)


def flows(wiring: Wiring, groups: Groups, ledger: Ledger, problems: Problems) -> tuple[Flow, ...]:
    port = wiring.port
    denied = order.of_frames_without_ip(steps(wiring, groups, Direction.INGRESS), ledger)
    found = [wiring.owner_flow, *flooding.copy_flows(port.ofport, port.is_filtered, *denied)]
    found += sealing.port_flows(
        port.place, port.addresses, wiring.in_force.steps, wiring.closed, port.migrating_in
    )
    for direction in Direction:
        fitting, ranked = plain(wiring, groups, direction), steps(wiring, groups, direction)
        if wiring.has_steps:
            found.append(
                ranking.port_flow(direction, port.ofport, ranked.steps, ranked.denies_rest)
            )
        if port.is_filtered:
            stateless = set(filter(groups.is_stateless, fitting))
            found += connections.dispatch(direction, port.ofport, fitting, stateless)
        elif wiring.has_steps:
            found += open_ports.dispatch(direction, port.ofport)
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
