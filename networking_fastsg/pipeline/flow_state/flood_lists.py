"""Keeps, for each network, the lists of ports that get a copy of a flooded frame."""

import collections

from networking_fastsg.pipeline.flow_state.desired import DesiredFlows
from networking_fastsg.pipeline.gate.forwarding import flooding
from networking_fastsg.pipeline.gate.forwarding.flooding import BUCKETS, FloodList, Receivers
from networking_fastsg.pipeline.openflow import Flow


class FloodLists:
    """Keeps the flows that name the ports of each network. A port changes at most four of them."""

    def __init__(self, desired: DesiredFlows) -> None:
        self._desired = desired
        self._lists_of: dict[int, frozenset[FloodList]] = {}
        self._buckets: dict[FloodList, dict[int, set[int]]] = collections.defaultdict(dict)
        self._flows: dict[bytes, bytes] = {}

    def add(self, ofport: int, vlan: int, is_filtered: bool) -> None:
        kinds = [Receivers.ALL] if is_filtered else list(Receivers)
        self._move(ofport, frozenset(FloodList(vlan, kind) for kind in kinds))

    def remove(self, ofport: int) -> None:
        self._move(ofport, frozenset())

    def _move(self, ofport: int, new: frozenset[FloodList]) -> None:
        old, number = self._lists_of.pop(ofport, frozenset()), ofport % BUCKETS
        if new:
            self._lists_of[ofport] = new
        for which in old ^ new:
            buckets = self._buckets[which]
            bucket = buckets[number] = buckets.get(number, set()) ^ {ofport}
            if not bucket:
                del buckets[number]
            self._write(flooding.bucket_flow(which, number, bucket), is_wanted=bool(bucket))
            self._write(flooding.list_flow(which, set(buckets)), is_wanted=bool(buckets))
            if not buckets:
                del self._buckets[which]

    def _write(self, flow: Flow, is_wanted: bool) -> None:
        if old := self._flows.pop(flow.key, None):
            self._desired.release([Flow(flow.key, old)])
        if is_wanted:
            self._flows[flow.key] = flow.instructions
            self._desired.claim([flow])
