"""Runs a packet through the flows that look it up in a port's groups, as the switch would."""

import collections
import functools
import struct

from networking_fastsg.model.rules import TCP, Direction
from networking_fastsg.pipeline import openflow as of
from networking_fastsg.pipeline.flows.registers import FLAGS_REG, PORT_REG
from networking_fastsg.pipeline.flows.tables import OWNER_TABLE, TABLES

_TABLES = TABLES[Direction.EGRESS]
_SET_FIELD, _MOVE, _LOAD, _RESUBMIT = 25, 6, 7, 14
_ALLOWED, _DENIED = 1, 2
# These two, `learn` and `clone`, serve only the records here.
_RECORDING = 16, 42


def _name(header):
    """The same with and without a mask."""
    return header[:2], header[2] >> 1


_XXREGS = {
    _name(xxreg.header): [_name(it.header) for it in of.REG[4 * number : 4 * number + 4]]
    for number, xxreg in enumerate(of.XXREG)
}


@functools.cache
def _match(key):
    fields = []
    for field in of.split_match(of.match_of(key)):
        body, half = field[4:], field[3] // 2
        value, mask = (body[:half], body[half:]) if field[2] & 1 else (body, b"\xff" * len(body))
        fields.append((_name(field), int.from_bytes(value), int.from_bytes(mask)))
    return fields


class FlowTables(dict):
    """Instructions by key."""

    def __init__(self):
        super().__init__()
        self._tables = collections.defaultdict(dict)

    def apply(self, changes):
        for key, instructions in changes.items():
            for flows in (self, self._tables[of.table_of(key)]):
                if instructions is None:
                    flows.pop(key, None)
                else:
                    flows[key] = instructions

    def matching(self, table, match):
        """The keys of the flows that are at least as specific, as a dump has them."""
        wanted = _match(of.key(table, 0, [match]))

        def has(key, name, value, mask):
            return any(
                n == name and m & mask == mask and v & mask == value for n, v, m in _match(key)
            )

        return [key for key in self._tables[table] if all(has(key, *it) for it in wanted)]

    def has_port(self, ofport):
        return self._best(OWNER_TABLE, {_name(PORT_REG.header): ofport}, True)

    def filters(self, ofport):
        state = of.key(_TABLES.state, 100, [PORT_REG.equals(ofport)])
        return state in self

    def accepts(self, ofport, peer, port):
        """A first TCP packet that the port sends."""
        fields = {
            PORT_REG: ofport,
            of.ETH_TYPE: of.ETH_TYPES[4],
            of.IP_PROTO: TCP,
            of.IP_DST[4]: int(peer),
            of.PORT_DST[TCP]: port,
        }
        packet = collections.defaultdict(int, {_name(f.header): it for f, it in fields.items()})
        for table in (_TABLES.ranked, _TABLES.by_headers.port):
            self._look_up(table, packet)
        return packet[_name(FLAGS_REG.header)] & (_ALLOWED | _DENIED) == _ALLOWED

    def _best(self, table, packet, known_only=False):
        keys = [
            key
            for key in self._tables[table]
            if all(
                (known_only and name not in packet) or packet[name] & mask == value
                for name, value, mask in _match(key)
            )
        ]
        return max(keys, key=of.priority_of, default=None)

    def _look_up(self, table, packet):
        actions = of.actions_of(self.get(self._best(table, packet), b""))
        while actions:
            kind, length = struct.unpack_from("!HH", actions)
            action, actions = actions[:length], actions[length:]
            subtype = int.from_bytes(action[8:10])
            if kind == _SET_FIELD:
                values = struct.unpack_from("!4I", action, 8)
                packet.update(zip(_XXREGS[_name(action[4:8])], values, strict=True))
            elif subtype == _LOAD:
                bits, header, value = struct.unpack_from("!H4sQ", action, 10)
                _store(packet, _name(header), bits >> 6, (bits & 63) + 1, value)
            elif subtype == _MOVE:
                width, start, offset, source, target = struct.unpack_from("!3H4s4s", action, 10)
                _store(packet, _name(target), offset, width, packet[_name(source)] >> start)
            elif subtype not in _RECORDING:
                assert subtype == _RESUBMIT, action
                self._look_up(action[12], packet)


def _store(packet, name, offset, width, value):
    mask = (1 << width) - 1 << offset
    packet[name] = packet[name] & ~mask | value << offset & mask
