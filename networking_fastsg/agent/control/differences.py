"""Puts the differences between the switch and the desired state into words."""

import collections
import ipaddress
from typing import Any

from networking_fastsg.agent.switch.flow_diff import Difference
from networking_fastsg.pipeline import openflow as of

_MAX_LISTED = 50
_FIELDS = {
    "in_port": [of.IN_PORT],
    "eth_src": [of.ETH_SRC],
    "eth_dst": [of.ETH_DST],
    "eth_type": [of.ETH_TYPE],
    "vlan_vid": [of.VLAN_VID],
    "ip_proto": [of.IP_PROTO],
    "ip_src": [*of.IP_SRC.values()],
    "ip_dst": [*of.IP_DST.values()],
    "tp_src": [*of.PORT_SRC.values()],
    "tp_dst": [*of.PORT_DST.values()],
    "icmp_type": [*of.ICMP_TYPE.values()],
    "icmp_code": [*of.ICMP_CODE.values()],
    "arp_spa": [of.ARP_SPA],
    "nd_target": [of.ND_TARGET],
    "ct_state": [of.CT_STATE],
    "ct_zone": [of.CT_ZONE],
    "ct_mark": [of.CT_MARK],
    "ct_label": [of.CT_LABEL],
    "ct_nw_proto": [of.CT_PROTO],
    "ct_tp_src": [of.CT_PORT_SRC],
    "ct_tp_dst": [of.CT_PORT_DST],
    "ip_frag": [of.IP_FRAG],
    "metadata": [of.METADATA],
    **{f"reg{number}": [register] for number, register in enumerate(of.REG)},
}
_NAMES = {field.header[:3]: name for name, fields in _FIELDS.items() for field in fields}


def describe(difference: Difference) -> dict[str, Any]:
    kinds = {
        key: "unwanted" if instructions is None else "missing or altered"
        for key, instructions in difference.changes.items()
    }
    found = sorted([*kinds.items(), *((key, "foreign") for key in difference.strays)])
    return {
        "differences": difference.size,
        "by_kind": collections.Counter(kind for _, kind in found),
        "flows": [
            {
                "kind": kind,
                "table": of.table_of(key),
                "priority": of.priority_of(key),
                "match": ",".join(map(_field, of.split_match(of.match_of(key)))),
            }
            for key, kind in found[:_MAX_LISTED]
        ],
    }


def _field(field: bytes) -> str:
    is_masked, body = field[2] & 1, field[4:]
    header = field[:2] + bytes([field[2] - is_masked])
    name = _NAMES.get(header, f"field_{header.hex()}")
    parts = [body[: len(body) // 2], body[len(body) // 2 :]] if is_masked else [body]
    return f"{name}={'/'.join(_value(name, part) for part in parts)}"


def _value(name: str, value: bytes) -> str:
    if name in ("ip_src", "ip_dst", "arp_spa", "nd_target"):
        return str(ipaddress.ip_address(value))
    if name in ("eth_src", "eth_dst"):
        return value.hex(":")
    is_bits = not name.startswith(("in_port", "ip_proto", "tp_", "icmp_", "ct_nw_", "ct_tp_"))
    return f"{int.from_bytes(value):{'#x' if is_bits else 'd'}}"
