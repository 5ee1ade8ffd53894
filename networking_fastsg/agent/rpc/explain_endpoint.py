"""Answers the server's question "would this packet pass here?", without going through any set."""

from collections.abc import Iterator, Mapping

from networking_fastsg.agent.connection_limits import zone_reports
from networking_fastsg.agent.engine import Engine
from networking_fastsg.agent.firewall import FastsgFirewallDriver
from networking_fastsg.model import limits
from networking_fastsg.model.addresses import Member, link_local_entry, mac_behind, member_entry
from networking_fastsg.model.health import HostAnswer, verdict_of
from networking_fastsg.model.packet import Packet, PortAddresses
from networking_fastsg.model.sets import SetKind
from networking_fastsg.pipeline.explain.matching import possible_members
from networking_fastsg.pipeline.explain.verdicts import explain
from networking_fastsg.pipeline.explain.views import PortView
from networking_fastsg.pipeline.flows import group_lookup
from networking_fastsg.pipeline.host import Host

# This covers a group of the largest size, and the operator's groups beside it.
_MOST_RULES = limits.MAX_RULES_PER_GROUP + 2_000


class VerdictAnswerer:
    def __init__(self, driver: FastsgFirewallDriver) -> None:
        self._driver = driver

    def answer(self, port_id: str, asked: Mapping[str, str]) -> HostAnswer:
        engine, device = self._driver.engine, self._driver.ports.get(port_id)
        not_plugged = HostAnswer("", "The port is not plugged on its host")
        if device is None:
            return not_plugged
        addresses = PortAddresses.of(device)
        packet = Packet.parse(asked, addresses)

        def look(host: Host, _now: float) -> tuple[PortView, bool] | HostAnswer:
            if (wiring := host.ports.wired.get(port_id)) is None:
                return not_plugged
            if not engine.reconciler.confirmed:
                return HostAnswer("", "The host's switch has not taken its latest flows")
            if port_id in host.problems.current:
                return HostAnswer("", "The host could not write the port's flows")
            if packet.is_flooded and not host.is_gate_closed:
                return HostAnswer("", "The host still floods frames as the driver before it did")
            names = map(SetKind.RULES.of, host.ports.current_lookups(wiring).groups)
            held = filter(None, map(host.replica.sets.get, names))
            if sum(len(it.entries) for it in held) > _MOST_RULES:
                return HostAnswer("", "The port has too many rules for its host to answer quickly")
            view = PortView.of(host, wiring, packet.direction, members=False)
            return view, zone_reports.has_no_room(host, wiring)

        found = engine.read(look)
        if isinstance(found, HostAnswer):
            return found
        view, has_no_room = found
        members = {
            name: it._replace(entries=_PeerEntries(engine, name, packet))
            for name, it in view.members.items()
        }
        explanation = explain(view._replace(members=members), addresses, packet)
        if has_no_room:
            explanation = zone_reports.without_room(explanation, view, packet)
        return HostAnswer(verdict_of(explanation.allowed), explanation.reason)


class _PeerEntries:
    """Stands for the entries of a set that have the peer.

    It looks for each flow that one could have.
    """

    def __init__(self, engine: Engine, name: str, packet: Packet) -> None:
        self._engine, self._name, self._packet = engine, name, packet
        self._found: list[str] | None = None

    def __iter__(self) -> Iterator[str]:
        if self._found is None:
            prefixes, mac = possible_members(self._packet), self._packet.peer_mac.hex(":")
            entries = [member_entry("-", it) for it in prefixes]
            entries.append(member_entry("-", prefixes[0], mac))
            if behind := mac_behind(self._packet.peer.packed):
                entries.append(link_local_entry("-", behind))
            keys = {entry: self._key(entry) for entry in entries}
            self._found = self._engine.read(
                lambda host, _: [entry for entry, key in keys.items() if key in host.desired.flows]
            )
        return iter(self._found)

    def _key(self, entry: str) -> bytes:
        return group_lookup.member_flow(self._packet.direction, self._name, Member.parse(entry)).key
