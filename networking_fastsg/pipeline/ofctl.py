"""Translates the flows that Neutron's OVS firewall writes for ovs-ofctl.

Whatever is not known here is an error: a field left out would let more through.
"""

import functools
import re
from collections.abc import Mapping
from typing import Any

from networking_fastsg.model.addresses import Prefix, parse_mac
from networking_fastsg.pipeline import openflow as of

_NUMBERS = {
    "in_port": of.IN_PORT,
    "dl_type": of.ETH_TYPE,
    "nw_proto": of.IP_PROTO,
    "reg5": of.REG[5],
    "reg6": of.REG[6],
    "ct_zone": of.CT_ZONE,
    "ct_mark": of.CT_MARK,
}
_PREFIXES = {
    "nw_src": of.IP_SRC[4],
    "ipv6_src": of.IP_SRC[6],
    "arp_spa": of.ARP_SPA,
    "nd_target": of.ND_TARGET,
}
_MACS = {"dl_src": of.ETH_SRC, "dl_dst": of.ETH_DST}
_PORTS = {"tp_src": of.PORT_SRC, "tp_dst": of.PORT_DST}
_UNTAGGED = "0x0000/0x1fff"
_PLAIN_ACTIONS = {
    "drop": b"",
    "normal": of.output(of.NORMAL_PORT),
    "strip_vlan": of.POP_VLAN,
    "ct_clear": of.CT_CLEAR,
}


def translate(text_flow: Mapping[str, Any], tables: Mapping[int, int]) -> of.Flow:
    """`tables` renumbers tables, both where a flow stands and where it leads."""
    match = dict(text_flow)
    table, priority, actions = match.pop("table"), match.pop("priority"), match.pop("actions")
    protocol = match.get("nw_proto", 0)
    return of.flow(
        tables.get(table, table),
        priority,
        [_field(name, str(value), protocol) for name, value in match.items()],
        _instructions(actions, tuple(tables.items())),
    )


# Most fields and actions come up many times in each port's flows.
@functools.lru_cache(maxsize=256)
def _instructions(actions: str, tables: tuple[tuple[int, int], ...]) -> bytes:
    texts = re.findall(r"[^,(]+(?:\(.*?\))?", actions)
    return of.apply(*(_action(text, dict(tables)) for text in texts))


@functools.lru_cache(maxsize=256)
def _field(name: str, value: str, protocol: int) -> bytes:
    if name in _NUMBERS:
        return _NUMBERS[name].equals(int(value, 0))
    if name in _PREFIXES:
        prefix = Prefix.parse(value)
        return _PREFIXES[name].masked(prefix.packed, prefix.mask)
    if name in _MACS:
        address, _, mask = value.partition("/")
        return _MACS[name].masked(parse_mac(address), parse_mac(mask or "ff:ff:ff:ff:ff:ff"))
    if name in _PORTS:
        return _PORTS[name][protocol].equals(int(value))
    if name == "icmp_type":
        return of.ICMP_TYPE[4 if protocol == 1 else 6].equals(int(value))
    if name == "dl_vlan":
        return of.VLAN_VID.equals(of.VLAN_PRESENT | int(value, 0))
    if name == "vlan_tci" and value == _UNTAGGED:
        return of.VLAN_VID.equals(0)
    if name == "ct_state":
        return of.ct_state(value)
    raise ValueError(f"cannot translate the match {name}={value}")


def _action(text: str, tables: Mapping[int, int]) -> bytes:
    if text in _PLAIN_ACTIONS:
        return _PLAIN_ACTIONS[text]
    if found := re.fullmatch(r"resubmit\(,(\d+)\)", text):
        return of.resubmit(tables.get(int(found[1]), int(found[1])))
    if found := re.fullmatch(r"set_field:(\d+)->reg(\d+)", text):
        return of.load(of.REG[int(found[2])], int(found[1]))
    if found := re.fullmatch(r"output:(\d+)", text):
        return of.output(int(found[1]))
    if found := re.fullmatch(r"mod_vlan_vid:(\d+)", text):
        # The firewall only ever tags untagged packets.
        return of.PUSH_VLAN + of.set_field(of.VLAN_VID, of.VLAN_PRESENT | int(found[1]))
    if found := re.fullmatch(r"ct\((?:commit|table=(\d+)),zone=NXM_NX_REG(\d+)\[0\.\.15\]\)", text):
        zone = of.REG[int(found[2])]
        if found[1] is None:
            return of.conntrack(zone, commit=True)
        return of.conntrack(zone, table=tables.get(int(found[1]), int(found[1])))
    raise ValueError(f"cannot translate the action {text}")
