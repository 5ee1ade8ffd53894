"""Answers the server's question "would this packet pass here?", at a bounded cost.

Any tenant can ask, and the work shares an interpreter with the loop. So the host takes one question
at a time, pauses after each, and never goes through the members of a set.
"""

import math
import threading
import time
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
# Over any second or more, questions take at most one part in this many of the time.
_SHARE = 5
_LEEWAY = 1.0
# A question waits this many seconds for the one before it.
_QUEUEING = 0.2
_BUSY = HostAnswer("", "The host is busy with other questions")


class VerdictAnswerer:
    def __init__(self, driver: FastsgFirewallDriver) -> None:
        self._driver = driver
        self._inside = threading.BoundedSemaphore(3)
        self._turn = threading.Lock()
        self._paid_off_at = -math.inf

    def answer(self, port_id: str, asked: Mapping[str, str]) -> HostAnswer:
        if not self._inside.acquire(blocking=False):
            return _BUSY
        try:
            if not self._turn.acquire(timeout=_QUEUEING):
                return _BUSY
            try:
                return self._within_share(port_id, asked)
            finally:
                self._turn.release()
        finally:
            self._inside.release()

    def _within_share(self, port_id: str, asked: Mapping[str, str]) -> HostAnswer:
        began = time.monotonic()
        if began + _LEEWAY < self._paid_off_at:
            return _BUSY
        try:
            return self._work_out(port_id, asked)
        finally:
            self._paid_off_at = max(self._paid_off_at, began) + _SHARE * (time.monotonic() - began)

    def _work_out(self, port_id: str, asked: Mapping[str, str]) -> HostAnswer:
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
